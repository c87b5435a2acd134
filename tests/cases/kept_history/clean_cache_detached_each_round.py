# clean
# after: training
cache = torch.zeros(8, 1)
for _ in range(4):
    cache = cache.detach()
    cache[:] = net(X)
    cache.square().sum().backward()
