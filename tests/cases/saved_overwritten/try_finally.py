# error: saved-overwritten
# cured: as meant
import torch

def f(x):
    h = x.exp()  # @saved
    v = h[:2]
    try:
        v += 1  # @write
        return v.sum()
    finally:
        out.append(h)
out = []
x = torch.rand(3, requires_grad=True)
(f(x) + out[0].square().sum()).backward()  # @raised
