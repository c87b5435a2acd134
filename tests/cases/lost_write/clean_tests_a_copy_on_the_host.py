# clean
# after: training
(X @ w).sum().backward()
before = w.detach().cpu().clone()
torch.neg(w)
assert torch.equal(w.detach().cpu(), before)
w.exp()
assert torch.equal(w.to("cpu", copy=True), before)
