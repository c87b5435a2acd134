# clean
import torch
from torch import nn
model = nn.Sequential(
    nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.3),
    nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(8, 1))
loss = model(torch.randn(5, 4)).square().mean()
loss.backward()
result = model[0].weight.grad
