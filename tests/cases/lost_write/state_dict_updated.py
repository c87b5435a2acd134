# warning: lost-write
# after: training
# cured: net[0].bias.sum() == 4
net.state_dict().update({"0.bias": torch.ones(4)})  # @write
