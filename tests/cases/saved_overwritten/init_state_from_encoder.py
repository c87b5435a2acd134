# error: saved-overwritten
# try: Detach `h` in each round, after line 12
import torch
from torch import nn

enc, cell = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.GRUCell(3, 3)
opt = torch.optim.SGD([*enc.parameters(), *cell.parameters()], lr=0.1)
h = enc(torch.randn(2, 3))
for x in torch.randn(3, 2, 3):
    h = cell(x, h)  # @saved
    opt.zero_grad()
    h.sum().backward(retain_graph=True)  # @raised
    opt.step()  # @write
