# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)
    def forward(self, x):
        y = self.act(self.fc(x))  # @saved
        self.last = y
        y += x  # @write
        return y
b = Block()
(b(torch.rand(2, 3)) * b.last).sum().backward()  # @raised
