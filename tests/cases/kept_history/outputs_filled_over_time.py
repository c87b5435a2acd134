# error: kept-history
# after: training
# cured: torch.allclose(w.grad, 2 * X.T @ (X @ w).cos())
outputs = torch.zeros(2, 8, 1)
for _ in range(3):
    for step in range(2):
        outputs[step] = (X @ w).sin()  # @write
    w.grad = None
    outputs.sum().backward()
    w.data.mul_(1)
