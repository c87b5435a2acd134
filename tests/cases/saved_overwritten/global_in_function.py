# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
def shift():
    y.add_(1)  # @write
shift()
y.square().sum().backward()  # @raised
