# warning: lost-write
# after: training
# cured: net[0].weight[:2].abs().sum() == 0
nn.init.zeros_(net[0].weight[[0, 1]])  # @write
