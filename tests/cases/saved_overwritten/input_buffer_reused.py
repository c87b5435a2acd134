# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
buf, loss = torch.empty(2, 3), 0
for batch in torch.randn(3, 2, 3):
    buf.copy_(batch)  # @write
    loss = loss + net(buf).sum()  # @saved
loss.backward()  # @raised
