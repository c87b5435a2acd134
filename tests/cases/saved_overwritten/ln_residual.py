# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

class Blk(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln, self.fc = nn.LayerNorm(3), nn.Linear(3, 3)
    def forward(self, x):
        x += self.fc(self.ln(x))  # @error:saved-overwritten
        x += self.fc(self.ln(x))  # @saved @write
        return x
net = nn.Sequential(nn.Linear(3, 3), Blk(), Blk())
(net(torch.randn(2, 3)) ** 2).sum().backward()  # @raised
