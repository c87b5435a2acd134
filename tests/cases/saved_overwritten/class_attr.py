# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
class Store:
    pass
y = x.exp()  # @saved
Store.y = y
y += 1  # @write
Store.y.square().sum().backward()  # @raised
