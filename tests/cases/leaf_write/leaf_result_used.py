# error: leaf-write
# try: `y = x.add(1) * 2`
import torch

x = torch.rand(3, requires_grad=True)
y = x.add_(1) * 2  # @write @raised
y.sum().backward()
