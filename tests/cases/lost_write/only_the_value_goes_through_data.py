# warning: lost-write
# after: training
# cured: net[0].weight.sum() == 132
net[0].weight.t().reshape(-1).fill_(t.data.max())  # @write
