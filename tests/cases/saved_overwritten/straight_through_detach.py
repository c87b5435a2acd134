# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(4, requires_grad=True)
y = x.sigmoid()  # @saved
d = y.detach()
d.round_()  # @write
(y * x).sum().backward()  # @raised
