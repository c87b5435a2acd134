# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
def states():
    h = x
    for _ in range(3):
        h = h.tanh()  # @saved
        yield h
total = 0
for s in states():
    s += 1  # @write
    total = total + s.sum()
total.backward()  # @raised
