# error: leaf-write
# fix: verified
# Move a trainable tensor by one.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
x += 1  # @write @raised
x.square().sum().backward()
