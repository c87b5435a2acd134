# clean
# after: training
main, side = net(X), w.sum()
side.register_hook(lambda g: g.mul_(0.5))
(main + side).square().sum().backward()
