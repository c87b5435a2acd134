# error: silent-overwrite
# fix: verified
# Offload the activations of a residual layer to save memory.
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(4, 4)
x = torch.randn(6, 4)

with torch.autograd.graph.save_on_cpu():
    pre = layer(x)
    h = torch.tanh(pre)  # @saved
    h += x  # @write
    loss = h.pow(2).mean()
loss.backward()
result = layer.weight.grad
