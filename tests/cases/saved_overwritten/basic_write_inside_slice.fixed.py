# clean
# Exponentiate the tail of a vector in place, then shift the whole vector.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x * 0.5
y[1:].exp_()
y = y + 1
y.sum().backward()
