# warning: lost-write
# after: training
# cured: net[0].weight.sum() == 12
prune.identity(net[0], "weight")
nn.init.ones_(net[0].weight)  # @write
net(X)
