# error: saved-overwritten
# try: before line 12: `h = h.detach()`
import torch
from torch import nn

cell = nn.GRUCell(2, 2)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
def step(x, h):
    h = cell(x, h)  # @saved
    opt.zero_grad()
    h.sum().backward(retain_graph=True)  # @raised
    opt.step()  # @write
    return h
h = None
for x in torch.randn(3, 1, 2):
    h = step(x, h)
