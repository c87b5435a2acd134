# clean
import torch
x = torch.tensor([1.0, 2.0], requires_grad=True)
mask, total = torch.ones(2), 0
for i in range(2):
    mask.fill_(i + 1.0)
    y = x * x
    y.register_hook(lambda g, m=mask.clone(): g * m)
    total = total + y.sum()
total.backward()
result = x.grad
