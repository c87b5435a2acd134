# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
(y
   .mul_(2)  # @write
   .add_(1))
y.square().sum().backward()  # @raised
