# error: rebound-parameter
# after: training
# cured: torch.allclose(net[0].weight, first - 0.1 * net[0].weight.grad)
net(X).sum().backward()
net[0].weight = net[0].weight - 0.1 * net[0].weight.grad  # @write
