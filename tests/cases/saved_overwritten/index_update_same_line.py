# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(2, 4, requires_grad=True)
y = x * 2
y[:, :2] = y[:, :2].sin()  # @error:saved-overwritten
y[:, 2:] *= y[:, :2]  # @saved @write
y.square().sum().backward()  # @raised
