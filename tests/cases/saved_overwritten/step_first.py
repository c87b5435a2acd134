# error: saved-overwritten
# try: Move line 9 after the backward
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
opt = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(3):
    loss = net(torch.rand(2, 3)).sum()  # @saved
    opt.step()  # @write
    loss.backward()  # @raised
