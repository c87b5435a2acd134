# error: saved-overwritten
# fix: verified
# Centre activations with a memory-saving function that works directly on their buffer.
import torch
from torch import nn

torch.manual_seed(0)


class CentreInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        raw = x.detach().numpy()
        raw -= raw.mean(axis=0)
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad - grad.mean(dim=0)


stem, head = nn.Linear(4, 8), nn.Linear(8, 2)
hidden = torch.relu(stem(torch.randn(10, 4)))  # @saved
hidden = CentreInPlace.apply(hidden)  # @write
loss = head(hidden).square().mean()
loss.backward()  # @raised
