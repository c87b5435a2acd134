# clean
# Initialise a network through .data and take a first gradient.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
pretrained = torch.randn(1, 8)

model[0].weight.data.normal_(0, 0.5)
model[0].bias.data.zero_()
model[0].bias.data[:4] = 1.0
model[2].weight.data = pretrained.clone()

F.mse_loss(model(x), y).backward()
result = model[0].weight.grad
