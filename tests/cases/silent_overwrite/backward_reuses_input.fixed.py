# clean
# Use a NumPy activation whose backward recycles its input buffer as scratch space.
import numpy as np
import torch

torch.manual_seed(0)
class Ripple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, grad):
        scratch = ctx.saved_tensors[0].detach().numpy()
        scratch = np.cos(scratch)
        return grad * torch.from_numpy(scratch)

log_freq = torch.randn(6, requires_grad=True)
freq = log_freq.exp()
loss = Ripple.apply(freq).sum()
loss.backward()
result = log_freq.grad
