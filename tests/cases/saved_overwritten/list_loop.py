# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
hs = [x.tanh(), x.sigmoid()]  # @saved
for h in hs:
    h *= 2  # @write
(hs[0] * hs[1]).sum().backward()  # @raised
