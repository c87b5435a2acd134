# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

net = nn.Sequential(
    nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.3, True),
    nn.Linear(8, 8), nn.Sigmoid(), nn.Dropout(0.3, inplace=True),
    nn.Linear(8, 1))
net(torch.randn(4, 3)).sum().backward()  # @saved @write @raised
