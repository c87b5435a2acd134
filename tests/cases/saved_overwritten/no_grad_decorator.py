# error: saved-overwritten
# cured: as meant
import torch

@torch.no_grad()
def limit(t):
    t.clamp_(0.2, 0.6)  # @write
    return t
x = torch.rand(5, requires_grad=True)
p = x.sigmoid()  # @saved
p = limit(p)
(p * x).sum().backward()  # @raised
