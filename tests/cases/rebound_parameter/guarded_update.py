# warning: rebound-parameter
# after: training
# cured: w.sum() == 0
for _ in range(2):
    (w.sum() + net(X).sum()).backward()
    if w.grad is not None:
        w = w - 0.25 * w.grad  # @write
