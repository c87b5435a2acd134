# clean
# Compute per-sample gradients of a small residual network.
import torch
from torch.func import grad, vmap

torch.manual_seed(0)

def sample_loss(weights, sample):
    hidden = sample @ weights
    hidden += sample
    hidden.relu_()
    terms = hidden.new_zeros(2)
    terms[0] = hidden.square().mean()
    terms[1] = 0.1 * hidden.sum()
    return terms.sum()

weights, samples = torch.randn(4, 4), torch.randn(6, 4)
result = vmap(grad(sample_loss), in_dims=(None, 0))(weights, samples)
