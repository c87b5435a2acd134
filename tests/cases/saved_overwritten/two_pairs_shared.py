# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
a = x.exp(); b = x.tanh()  # @saved
va, vb = a[:2], b[1:]
va += 1  # @error:saved-overwritten
vb *= 2  # @write
(a * b).sum().backward()  # @raised
