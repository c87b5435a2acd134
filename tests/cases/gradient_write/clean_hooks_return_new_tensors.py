# clean
# Damp and clip the gradient of a residual branch, and record its size.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
stem, branch = nn.Linear(4, 6), nn.Linear(6, 6)
branch.register_full_backward_pre_hook(lambda module, grads: (grads[0].clone().clamp_(-0.01, 0.01),))
total_size = torch.zeros(())

def damp(gradient):
    total_size.add_(gradient.norm())
    return gradient * 0.5

hidden = stem(torch.randn(5, 4))
update = branch(hidden)
update.register_hook(damp)
F.mse_loss(hidden + update, torch.randn(5, 6)).backward()
result = stem.weight.grad
