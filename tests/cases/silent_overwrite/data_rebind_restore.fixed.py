# clean
# Compute a saliency map using only the positive part of a filter, then put the filter back.
import torch
from torch import nn

torch.manual_seed(0)
conv = nn.Conv2d(1, 2, 3)
image = torch.randn(1, 1, 6, 6, requires_grad=True)

original = conv.weight.data
conv.weight.data = original.clamp(min=0)
loss = conv(image).sum()
loss.backward()
conv.weight.data = original
result = image.grad
