# note: lost-write
# after: training
# cured: t[2, 3] == -11
t[t > 5].neg()  # @write
done = True
