# warning: lost-write
# after: training
# cured: net[0].bias.sum() == 4
two_modules = net
two_modules.state_dict()["0.bias"] = torch.ones(4)  # @write
