# clean
# Collect a recurrent cell's states in a preallocated tensor.
import torch
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(3, 4)
inputs, h = torch.randn(5, 2, 3), torch.zeros(2, 4)

states = torch.zeros(5, 2, 4)
for t in range(5):
    h = cell(inputs[t], h)
    states[t] = h
states[0, :, :2] *= 0.5
states.pow(2).sum().backward()
result = cell.weight_hh.grad
