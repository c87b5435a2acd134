# clean
import torch
def scale(t):
    t *= 2  # @note:argument-write
    return t
x = torch.linspace(-1, 1, 8, requires_grad=True)
a = x * 1
scale(a)
b = scale(x.tanh().clone())
(a * b).sum().backward()
result = x.grad
