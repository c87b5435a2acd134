# clean
import torch
from torch import nn

net = nn.Linear(3, 3); xs = [torch.rand(3) for _ in range(2)]
with torch.no_grad():
    for x in xs:
        x = net(x)
for x in xs: net(x).sum().backward()
