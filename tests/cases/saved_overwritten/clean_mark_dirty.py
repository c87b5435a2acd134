# clean
# Apply an exponential in place through NumPy inside a well-behaved custom Function.
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(4, 3)
x = torch.randn(5, 4)

class ExpInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        values = t.detach().numpy()
        np.exp(values, out=values)
        ctx.mark_dirty(t)
        ctx.save_for_backward(t)
        return t

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]

ExpInPlace.apply(layer(x)).sum().backward()
result = layer.weight.grad
