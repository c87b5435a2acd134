# clean
# after: training
class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.relu()
    @staticmethod
    def backward(ctx, g):
        g = g.clone()
        g[0] = 0
        return g
h = net(X)
(h + Gate.apply(h * 2)).square().sum().backward()
