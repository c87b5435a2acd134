# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(4, requires_grad=True)
y = x.sigmoid()  # @saved
s = y.sum()
y.gt_(0.6)  # @write
(s + (y.detach() @ x)).backward()  # @raised
