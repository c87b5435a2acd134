# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

class B(nn.Module):
    def __init__(self):
        super().__init__()
        self.f = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 3))
    def forward(self, x):
        return x + self.f(x)  # @write
net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), B())
net(torch.randn(4, 3)).sum().backward()  # @saved @raised
