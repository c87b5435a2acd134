# clean
# after: training
for _ in range(3):
    (X @ w).square().mean().backward()
    w = (w - 0.1 * w.grad).detach().requires_grad_()
