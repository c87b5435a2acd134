# clean
# The error ends backward first. The silent fault needs its card now: nobody watches a second time.
import torch
x = torch.tensor([0.1, 0.5, 0.9], requires_grad=True)
scale = torch.ones(3)
h = x * scale.clone()
scale.data.mul_(0.5)
y = h.sigmoid()
y = y + 1
y.sum().backward()
result = x.grad
