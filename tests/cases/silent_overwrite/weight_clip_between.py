# error: silent-overwrite
# cured: as meant
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
loss = net(torch.rand(2, 3)).sum()  # @saved
for p in net.parameters():
    p.data.clamp_(-0.1, 0.1)  # @write
loss.backward()
