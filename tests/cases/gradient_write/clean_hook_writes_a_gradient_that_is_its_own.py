# clean
# after: training
h = net[0](X)
h.register_hook(lambda g: g.mul_(0.5))
net[2](h.tanh() + h.sin()).square().sum().backward()
