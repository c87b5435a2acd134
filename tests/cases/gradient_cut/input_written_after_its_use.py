# error: gradient-cut
# after: training
x = X @ w
y = x * 2
x += 1  # @write
torch.autograd.grad(y.sum(), x)
