# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()
y += 1  # @error:saved-overwritten
y.tanh_()  # @saved
y *= 3  # @write
y.square().sum().backward()  # @raised
