# error: gradient-write
# after: training
# cured: torch.allclose(w.grad[:, 0], 2 * X.sum(0))
class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.clone()
    @staticmethod
    def backward(ctx, g):
        g.data.mul_(ctx.scale)  # @write
        return g, None
for step in range(60):
    w.grad = None
    main = X @ w
    side = Reverse.apply(net(X).view(2, 4), 1.0 if step < 59 else -1.0)
    ((main + side.view(8, 1) + 1) * 2).sum().backward()
