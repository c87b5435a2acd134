# clean
# Run a pre-activation residual block whose skip path should carry the raw input.
import torch
from torch import nn

torch.manual_seed(0)
class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential(nn.ReLU(), nn.Linear(width, width))

    def forward(self, x):
        update = self.branch(x)
        return x + update

stem, block = nn.Linear(3, 4), Residual(4)
features = stem(torch.randn(5, 3))
loss = block(features).pow(2).mean()
loss.backward()
result = stem.weight.grad
