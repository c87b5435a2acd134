# clean
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1); w = net.weight.detach(); mask = torch.tensor([[1., 0]])
for _ in range(3):
    opt.zero_grad(); net(torch.ones(2)).square().backward(); opt.step()
    w.mul_(mask)
