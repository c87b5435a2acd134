# warning: rebound-parameter
# after: training
# cured: w.sum() == 0
w.grad = None
for _ in range(2):
    opt.zero_grad()
    (w.sum() + net(X).sum()).backward()
    opt.step()
    if w.grad is not None:
        w = w - 0.25 * w.grad  # @write
