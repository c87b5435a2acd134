# error: saved-overwritten
# cured: as meant
import torch
import torch.nn.functional as F

x = torch.rand(3, requires_grad=True)
F = x * 2
e = F.pow(2).sum()  # @saved
view = F[1:]
view.mul_(3)  # @write
(e + F.sum()).backward()  # @raised
