# note: rebound-parameter
# cured: abs(xs[0].norm() - 1) < 1e-5
import torch

xs = [torch.rand(3) for _ in range(3)]
for x in xs:
    x = x / x.norm()  # @write
r = torch.stack(xs)
