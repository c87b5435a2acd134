# clean
# Train an ensemble of small networks side by side with vmap.
import torch
from torch.func import vmap

torch.manual_seed(0)

def member(first, second, inputs):
    hidden = torch.sigmoid(inputs @ first)
    hidden = hidden - 0.5
    return hidden @ second

first = torch.randn(3, 4, 6, requires_grad=True)
second = torch.randn(3, 6, 1, requires_grad=True)
inputs, targets = torch.randn(10, 4), torch.randn(10, 1)

predictions = vmap(member, in_dims=(0, 0, None))(first, second, inputs)
(predictions - targets).square().mean().backward()
result = first.grad
