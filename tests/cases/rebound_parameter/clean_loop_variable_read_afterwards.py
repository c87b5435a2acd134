# clean
# after: training
norm = 0
for p in net.parameters():
    p = p.abs()
    norm = norm + p.sum()
