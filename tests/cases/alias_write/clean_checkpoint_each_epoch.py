# clean
import io
import torch
from torch import nn

n = nn.Linear(2, 1); o = torch.optim.Adam(n.parameters())
for e in range(3):
    o.zero_grad(); n(torch.ones(2)).square().backward(); o.step()
    ckpt = {"m": n.state_dict(), "o": o.state_dict()}
    torch.save(ckpt, io.BytesIO())
