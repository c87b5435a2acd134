# error: gradient-write
# Clip the gradient that enters an adapter, leaving the main path as it is.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

def clip_incoming(module, grad_output):
    return (grad_output[0].clamp_(-0.01, 0.01),)  # @write

stem = nn.Linear(4, 6)
adapter = nn.Sequential(nn.Linear(6, 2), nn.GELU(), nn.Linear(2, 6))
adapter.register_full_backward_pre_hook(clip_incoming)

hidden = stem(torch.randn(5, 4))
output = hidden + adapter(hidden)
F.mse_loss(output, torch.randn(5, 6)).backward()
result = stem.weight.grad
