# clean
# Compute a saliency vector using only the positive weights of a linear layer, then put the weights back.
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(6, 2)
x = torch.randn(3, 6, requires_grad=True)

original = layer.weight.data
layer.weight.data = original.clamp(min=0)
score = layer(x).sum()
layer.weight.data = original
score.backward()
result = x.grad
