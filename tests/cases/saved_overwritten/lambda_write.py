# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
f = lambda t: t.mul_(2)  # @write
z = f(y)
(z * y).sum().backward()  # @raised
