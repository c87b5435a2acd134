# warning: rebound-parameter
# after: training
# cured: net[2][1].bias != start
net[2] = nn.Sequential(net[2], nn.Linear(1, 1))  # @write
start = net[2][1].bias.item()
fit()
