# clean
# after: training
for _ in range(3):
    (X @ w).square().mean().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad
    w.requires_grad = True
