# error: refused-write
# after: training
# cured: torch.allclose(X[0], torch.tensor(0.5).exp())
torch.exp(w[:, 0], out=X[0])  # @write
