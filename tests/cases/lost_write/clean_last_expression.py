# clean
# after: training
t.add(1)
