# warning: lost-write
# after: training
# cured: net[0].weight[:2].sum() == 12
net[0].weight[torch.tensor([0, 1])].data.fill_(2)  # @write
