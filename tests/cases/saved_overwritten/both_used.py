# error: saved-overwritten
# cured: as meant
import torch

def add(h, b):
    h += b  # @write
    return h
x = torch.rand(3, requires_grad=True)
h = x.tanh()  # @saved
g = add(h, x)
(h * g).sum().backward()  # @raised
