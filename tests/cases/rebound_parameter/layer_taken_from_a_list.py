# warning: rebound-parameter
# after: training
spares = [nn.Linear(4, 1)]
net[2] = spares.pop()  # @write
fit()
