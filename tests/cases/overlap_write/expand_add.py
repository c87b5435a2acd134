# error: overlap-write
# try: expand(2, 3).clone()
import torch

b = torch.rand(3, requires_grad=True)
y = (b * 2).expand(2, 3)
y += torch.rand(2, 3)  # @write @raised
y.square().sum().backward()
