# warning: lost-write
# after: training
# cured: net[0].weight.max() <= 0.01
fit()
for p in net.parameters():
    p.data.clamp(-0.01, 0.01)  # @write
