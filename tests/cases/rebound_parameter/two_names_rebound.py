# error: rebound-parameter
# after: training
# cured: (X @ w + b - Y).mean().abs() < 0.02
b = torch.zeros(1, requires_grad=True)
for _ in range(30):
    (X @ w + b - Y).square().mean().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad  # @write
        b = b - 0.1 * b.grad
