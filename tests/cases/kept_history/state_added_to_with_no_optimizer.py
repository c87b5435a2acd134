# error: kept-history
# after: training
# cured: torch.allclose(w.grad, 3 * X.T @ (X @ w).cos())
h = torch.zeros(8, 1)
for _ in range(3):
    h += (X @ w).sin()  # @write
    h.sum().backward()
