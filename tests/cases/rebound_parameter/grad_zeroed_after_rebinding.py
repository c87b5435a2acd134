# error: rebound-parameter
# after: training
# cured: w.sum() == 0
for _ in range(2):
    w.sum().backward()
    w = w - 0.25 * w.grad  # @write
    w.grad.zero_()
