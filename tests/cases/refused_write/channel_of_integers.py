# error: refused-write
# after: training
# cured: image[0, 1] == 0.5
image = t.long()
image[0] *= 0.5  # @write
