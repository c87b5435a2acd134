# clean
# Reset an activation to a constant, and keep it in the loss.
import torch

torch.manual_seed(0)
x = torch.ones(3, requires_grad=True)
y = x.exp().clone()
doubled = y * 2
y.fill_(2)
y.sum().backward(retain_graph=True)
doubled.sum().backward()
result = x.grad
