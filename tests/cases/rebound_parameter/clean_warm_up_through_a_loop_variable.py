# clean
# after: training
for batch in X.chunk(2):
    batch = net(batch)
