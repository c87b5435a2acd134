# clean
# after: training
a = X @ w
a.register_hook(lambda g: g.mul_(0.5))
(a + net(X)).square().sum().backward()
