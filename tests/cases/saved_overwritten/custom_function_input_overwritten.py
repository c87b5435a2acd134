# error: saved-overwritten
# fix: verified
# Pool features with a custom log-sum-exp function and reuse them in a second branch.
import torch
from torch import nn

torch.manual_seed(0)


class SmoothMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.logsumexp(dim=-1)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors  # @raised
        return grad.unsqueeze(-1) * x.softmax(dim=-1)


conv = nn.Conv1d(2, 4, 3)
features = conv(torch.randn(3, 2, 12))
peak = SmoothMax.apply(features)  # @saved
average = nn.functional.relu(features, inplace=True).mean(dim=-1)  # @write
loss = (peak + average).square().mean()
loss.backward()
