# error: overlap-write
# try: `y[1:] += y[:-1].clone()`
import torch

x = torch.rand(5, requires_grad=True)
y = x * 2
y[1:] += y[:-1]  # @write @raised
y.square().sum().backward()
