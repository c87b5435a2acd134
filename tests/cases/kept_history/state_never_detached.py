# error: kept-history
# try: h = h.detach()
# fix: verified
import torch
from torch import nn

cell = nn.RNNCell(2, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
h = torch.zeros(1, 3)
for x in torch.randn(3, 1, 2):
    opt.zero_grad()
    h = cell(x, h)  # @write
    loss = h.square().sum()
    loss.backward()  # @raised
    opt.step()
