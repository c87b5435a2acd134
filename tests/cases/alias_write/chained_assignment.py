# warning: alias-write
# cured: not m.equal(v)
import torch

w = torch.randn(3)
m = v = torch.zeros(3)
for _ in range(3):
    g = 2 * w
    m.mul_(.9).add_(g, alpha=.1)
    v.mul_(.99).addcmul_(g, g, value=.01)  # @write
    w -= .1 * m / (v.abs().sqrt() + 1e-8)
