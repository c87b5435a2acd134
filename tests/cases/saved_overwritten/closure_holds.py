# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
def keep(t):
    return lambda: t
y = x.exp()  # @saved
get = keep(y)
y += 1  # @write
get().square().sum().backward()  # @raised
