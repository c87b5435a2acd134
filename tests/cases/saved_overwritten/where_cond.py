# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(4, requires_grad=True)
def pick(c, x):
    return torch.where(c, x, x * 2)  # @saved
c = x > 0.5
cs = [c]
y = pick(c, x)
c.logical_not_()  # @write
(y + pick(cs[0], x)).sum().backward()  # @raised
