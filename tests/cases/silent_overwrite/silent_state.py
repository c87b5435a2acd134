# error: silent-overwrite
# try: after line 11: `h = h.detach()`
import torch
from torch import nn

cell = nn.GRUCell(2, 2)
h = None
for x in torch.randn(3, 1, 2):
    h = cell(x, h)  # @saved
    h.sum().backward(retain_graph=True)
    for p in cell.parameters():
        p.data -= 0.1 * p.grad  # @write
