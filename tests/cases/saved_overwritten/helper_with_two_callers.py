# error: saved-overwritten
# try: x.tanh().clone()
# One caller of a helper relies on the write that harms the other.
import torch
def scale(t):
    t *= 2  # @write
    return t
x = torch.linspace(-1, 1, 8, requires_grad=True)
a = x * 1
scale(a)
b = scale(x.tanh())  # @saved
(a * b).sum().backward()  # @raised
result = x.grad
