# error: saved-overwritten
# cured: as meant
# card: varies, since from Python 3.12 it cannot name the comprehension's variable
import torch

x = torch.rand(3, requires_grad=True)
hs = [(x * k).tanh() for k in (1, 2)]  # @saved
out = [h.mul_(2) for h in hs]  # @write
(out[0] * hs[1]).sum().backward()  # @raised
