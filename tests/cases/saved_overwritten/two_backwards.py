# error: saved-overwritten
# cured: as meant
import torch

x, w, v = (torch.rand(3, requires_grad=True) for _ in range(3))
y = x * 2
a = (y * w).sum()  # @saved
b = (y * v).sum()
part = y[:2]
part += 1  # @write
a.backward(retain_graph=True)  # @raised
(b + y.sum()).backward()
