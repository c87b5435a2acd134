# clean
# after: training
for _ in range(3):
    net(X).sum().backward()
    net[0].weight = nn.Parameter(net[0].weight - 0.1 * net[0].weight.grad)
