# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(3))
    def forward(self, x):
        y = x / self.scale  # @saved
        self.scale.mul_(0.9).add_(x.detach().abs().mean(0), alpha=0.1)  # @write
        return y
n, x = Norm(), torch.rand(2, 3, requires_grad=True)
(n(x) * n(x)).sum().backward()  # @raised
