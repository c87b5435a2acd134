# error: refused-write
# Get one Jacobian of the residuals for each sample.
import torch
from torch.func import jacrev, vmap

def residuals(point):
    errors = torch.zeros(2)
    errors[0] = point[0] * point[1] - 1  # @write @raised
    errors[1] = point[2].sin()
    return errors

torch.manual_seed(0)
result = vmap(jacrev(residuals))(torch.randn(5, 3))
