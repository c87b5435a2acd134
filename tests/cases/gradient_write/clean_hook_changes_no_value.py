# clean
# after: training
main, side = net(X), X @ w
side.register_hook(lambda g: g.nan_to_num_().clamp_(-1e6, 1e6))
(main + side).square().sum().backward()
