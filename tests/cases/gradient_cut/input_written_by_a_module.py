# warning: gradient-cut
# after: training
# cured: g.equal((X @ w > 0).float())
x = X @ w
y = nn.ReLU(inplace=True)(x)  # @write
(g,) = torch.autograd.grad(y.sum(), x)
