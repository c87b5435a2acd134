# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
total, best = 0, None
for t in range(12):
    h = (x * t).tanh()  # @saved
    if t == 9:
        best = h
    h += 1  # @write
    total = total + h.sum()
(total + best.square().sum()).backward()  # @raised
