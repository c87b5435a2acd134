# error: leaf-write
# try: Compute it out of place, on line 11: `p = p + x`
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.pos = nn.Parameter(torch.rand(3))
    def forward(self, x):
        p = self.pos
        p += x  # @write @raised
        return p.square()
n = Net()
n(torch.rand(3)).sum().backward()
