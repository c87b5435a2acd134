# error: rebound-parameter
# after: training
# cured: w.sum() == 0
for _ in range(2):
    (g,) = torch.autograd.grad(w.sum(), w)
    with torch.no_grad():
        w = w - 0.25 * g  # @write
