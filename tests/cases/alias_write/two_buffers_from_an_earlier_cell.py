# warning: alias-write
import torch
from torch import nn

class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        zeros = torch.zeros(3)
        self.register_buffer("mean", zeros)
        self.register_buffer("var", zeros)
    def forward(self, x):
        self.mean += x.mean(0)
        self.var += x.var(0)  # @write
        return (x - self.mean)
n = Norm()
# %%
n(torch.randn(5, 3))
