# error: silent-overwrite
# Keep a shifted table as a class attribute.
import torch

torch.manual_seed(0)
x = torch.ones(3, requires_grad=True)

class Tables:
    growth = x.exp()  # @saved
    growth.data += 1  # @write

Tables.growth.sum().backward()
result = x.grad
