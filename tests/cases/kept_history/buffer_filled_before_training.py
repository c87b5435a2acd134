# error: kept-history
# after: training
# cured: not stored.requires_grad
stored = torch.zeros(8, 3)
for row in range(8):
    stored[row] = X[row] * w.T[0].exp()  # @write
for _ in range(3):
    net(stored).sum().backward()
