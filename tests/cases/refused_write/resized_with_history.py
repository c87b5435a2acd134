# error: refused-write
# after: training
# cured: h.shape == (2, 4)
h = X @ w
h.resize_(2, 4)  # @write
