# warning: rebound-parameter
# after: training
# cured: net[0].weight.abs().sum() == 0
for name, value in net.state_dict().items():
    value = value * 0  # @write
