# clean
# after: training
(X @ w).sum().backward()
before = w.detach().clone()
torch.neg(w)
torch.testing.assert_close(w, before)
t.exp()
assert (t == torch.arange(12.0).view(3, 4)).all()
