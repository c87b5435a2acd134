# clean
# Checkpoint two residual layers that use in-place activations.
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
layers = nn.ModuleList(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4)) for _ in range(2))
x = torch.randn(6, 4, requires_grad=True)

def residual(layer, h):
    out = layer[1](layer[0](h).relu_())
    out += h
    return out.tanh_()

h = checkpoint(residual, layers[0], x, use_reentrant=True)
h = checkpoint(residual, layers[1], h, use_reentrant=False)
h.pow(2).sum().backward()
result = layers[0][0].weight.grad
