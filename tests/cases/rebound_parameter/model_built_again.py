# warning: rebound-parameter
# after: training
# cured: not net.weight.equal(start)
net = nn.Linear(3, 1)  # @write
net.double()
net.float()
start = net.weight.detach().clone()
fit(net)
