# error: gradient-write
# after: training
# cured: net[2].bias.grad == 8 and torch.allclose(w.grad[:, 0], X[4:].sum(0))
def silence(g):
    g[:4] = 0  # @write
main, side = net(X), X @ w
side.register_hook(silence)
(main + side).backward(torch.ones(8, 1))
