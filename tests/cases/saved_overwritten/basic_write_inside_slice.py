# error: saved-overwritten
# fix: verified
# Exponentiate the tail of a vector in place, then shift the whole vector.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
y = x * 0.5
y[1:].exp_()  # @saved
y += 1  # @write
y.sum().backward()  # @raised
