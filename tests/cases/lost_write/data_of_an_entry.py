# warning: lost-write
# after: training
# cured: net[0].bias.sum() == 4
net.state_dict()["0.bias"].data = torch.ones(4)  # @write
