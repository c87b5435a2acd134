# error: refused-write
# after: training
# cured: not h.requires_grad
h = (X @ w)[0]
h.detach_()  # @write
