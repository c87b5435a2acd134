# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
    def forward(self, x):
        self.h = torch.sigmoid(self.fc(x))  # @saved
        out = self.h
        out *= 2  # @write
        return out + self.h
M()(torch.rand(3)).sum().backward()  # @raised
