# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
h, prev, n = x.exp(), None, 0
total = 0
while n < 3:
    if prev is not None:
        total = total + prev.square().sum()
    h = h.tanh()  # @saved
    prev = h
    h += 1  # @write
    n += 1
total.backward()  # @raised
