# error: gradient-write
# A memory-saving layer reuses the incoming gradient's buffer, just before a residual sum.
import torch
from torch import nn

class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        squashed = values.tanh()
        ctx.save_for_backward(squashed)
        return squashed

    @staticmethod
    def backward(ctx, upstream):
        (squashed,) = ctx.saved_tensors
        upstream *= 1 - squashed**2  # @write
        return upstream

torch.manual_seed(0)
stem, branch = nn.Linear(3, 3), nn.Linear(3, 3)
hidden = stem(torch.randn(5, 3))
(hidden + Squash.apply(branch(hidden))).square().mean().backward()
result = stem.weight.grad
