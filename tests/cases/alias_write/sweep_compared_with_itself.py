# note: alias-write
# cured: err > 0
import torch

u = torch.rand(6)
for _ in range(3):
    new = u
    new[1:-1] = (u[2:] + u[:-2]) / 2  # @write
    err = (new - u).abs().max()
    u = new
