# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
y -= x * 2 \  # @write
    - 1
y.square().sum().backward()  # @raised
