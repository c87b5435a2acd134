# warning: alias-write
# cured: not n.mean.equal(n.var)
import torch
from torch import nn

class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        zeros = torch.zeros(3)
        self.register_buffer("mean", zeros)
        self.register_buffer("var", zeros)
    def forward(self, x):
        self.mean.mul_(.9).add_(x.mean(0), alpha=.1)
        self.var.mul_(.9).add_(x.var(0), alpha=.1)  # @write
        return (x - self.mean) / (self.var.abs() + 1).sqrt()
n = Norm()
for _ in range(3): n(torch.randn(5, 3))
