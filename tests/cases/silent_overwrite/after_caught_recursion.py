# error: silent-overwrite
# Fall back to a default when a nested config is too deep, then train.
import torch

torch.manual_seed(0)
def depth(config):
    return 1 + depth(config)

try:
    layers = depth({})
except RecursionError:
    layers = 3
x = torch.ones(layers, requires_grad=True)
y = x.exp()  # @saved
y.data += 1  # @write
y.sum().backward()
result = x.grad
