# error: saved-overwritten
# try: inplace=False
# fix: verified
# Both flags have to go off.
import torch
from torch import nn
model = nn.Sequential(
    nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.3, inplace=True),
    nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(0.2, inplace=True), nn.Linear(8, 1))
loss = model(torch.randn(5, 4)).square().mean()  # @saved @write
loss.backward()  # @raised
result = model[0].weight.grad
