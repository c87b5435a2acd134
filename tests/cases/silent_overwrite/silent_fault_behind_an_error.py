# warning: silent-overwrite
# The error ends backward first. The silent fault needs its card now: nobody watches a second time.
import torch
x = torch.tensor([0.1, 0.5, 0.9], requires_grad=True)
scale = torch.ones(3)
h = x * scale  # @saved
scale.data.mul_(0.5)  # @write
y = h.sigmoid()
y += 1  # @error:saved-overwritten
y.sum().backward()
result = x.grad
