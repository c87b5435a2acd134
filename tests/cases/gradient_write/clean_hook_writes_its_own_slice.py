# clean
# after: training
main, side = net(X), X @ w
side.register_hook(lambda g: g.mul_(0.5))
torch.cat([main, side]).square().sum().backward()
