# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
h = x.tanh()  # @saved
outs = [h]
h += 1  # @write
torch.stack(outs).square().sum().backward()  # @raised
