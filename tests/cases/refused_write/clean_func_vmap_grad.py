# clean
# Compute per-sample gradients with torch.func.
import torch

torch.manual_seed(0)
w, bias = torch.randn(3, 4), torch.randn(3)
xs, ys = torch.randn(6, 4), torch.randn(6, 3)

def sample_loss(w, x, y):
    h = w @ x
    h += bias
    h.relu_()
    error = h - y
    error[0] *= 2
    return error.pow(2).sum()

per_sample = torch.func.vmap(torch.func.grad(sample_loss), in_dims=(None, 0, 0))
result = per_sample(w, xs, ys)
