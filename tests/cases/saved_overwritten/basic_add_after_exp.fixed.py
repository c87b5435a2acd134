# clean
# Shift the result of an exponential before summing it.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x.exp()
y = y + 1
y.sum().backward()
