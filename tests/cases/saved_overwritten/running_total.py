# error: saved-overwritten
# try: `loss = loss.detach()`
import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
loss = 0
for x in torch.randn(3, 2, 3):
    loss = loss + net(x).square().mean()  # @saved
    opt.zero_grad()
    loss.backward(retain_graph=True)  # @raised
    opt.step()  # @write
