# error: leaf-write
# try: around lines 7-9: `with torch.no_grad():`
import torch

w, b = torch.rand(3, requires_grad=True), torch.rand(1, requires_grad=True)
for _ in range(2):
    gw, gb = torch.autograd.grad(((w.sum() + b) ** 2).sum(), (w, b))
    w -= 0.1 * gw  # step  # @write @raised
    # the bias too
    b -= 0.1 * gb
