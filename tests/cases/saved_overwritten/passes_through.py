# error: saved-overwritten
# cured: as meant
import torch

def add(h, b):
    h += b  # @write
    return h
x = torch.rand(3, requires_grad=True)
h = x.tanh()  # @saved
h = add(h, x)
h.square().sum().backward()  # @raised
