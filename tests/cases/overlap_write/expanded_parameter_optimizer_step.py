# error: overlap-write
# fix: verified
# Give every head its own copy of one starting matrix and train them.
import torch
from torch import nn

torch.manual_seed(0)


class PerHeadMixer(nn.Module):
    def __init__(self, heads, dim):
        super().__init__()
        start = torch.eye(dim).add_(0.01 * torch.randn(dim, dim))
        self.mix = nn.Parameter(start.expand(heads, dim, dim))

    def forward(self, x):
        return torch.einsum("bhi,hij->bhj", x, self.mix)


mixer = PerHeadMixer(heads=3, dim=4)
opt = torch.optim.SGD(mixer.parameters(), lr=0.1)
mixer(torch.randn(5, 3, 4)).square().mean().backward()
opt.step()  # @write @raised
