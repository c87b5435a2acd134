# clean
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
flat = torch.cat([p.detach().flatten() for p in net.parameters()]); grad = torch.zeros_like(flat); i = 0
for p in net.parameters():
    p.data = flat[i:i + p.numel()].view_as(p); p.grad = grad[i:i + p.numel()].view_as(p); i += p.numel()
for _ in range(3):
    grad.zero_(); net(torch.ones(2)).sum().backward(); flat -= .1 * grad
print(flat, net[0].weight)
