# warning: lost-write
# after: training
# cured: net[0].weight[0].sum() == 3
net[0].weight[0].data = torch.ones(3)  # @write
