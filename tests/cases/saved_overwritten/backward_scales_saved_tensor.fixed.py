# clean
# Back-propagate a loss with a precomputed gradient once for each of two parameter groups.
import torch
from torch import nn

torch.manual_seed(0)


class LogCosh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, error):
        ctx.save_for_backward(error.tanh())
        return error.cosh().log_().sum()

    @staticmethod
    def backward(ctx, upstream):
        (slope,) = ctx.saved_tensors
        slope = slope * upstream
        return slope


body, head = nn.Linear(4, 6), nn.Linear(6, 1)
x, y = torch.randn(10, 4), torch.randn(10, 1)
total = LogCosh.apply(head(body(x).tanh()) - y)
loss = total / len(x)
loss.backward(inputs=list(head.parameters()), retain_graph=True)
loss.backward(inputs=list(body.parameters()))
