# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
%time y = x.exp()  # @saved
%who
y += 1  # @write
y.square().sum().backward()  # @raised
