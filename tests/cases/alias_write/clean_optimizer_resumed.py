# clean
import copy
import torch
from torch import nn

n = nn.Linear(2, 1); o = torch.optim.Adam(n.parameters())
def train(o):
    for _ in range(2):
        o.zero_grad(); n(torch.ones(2)).square().backward(); o.step()
train(o)
o2 = torch.optim.Adam(n.parameters()); o2.load_state_dict(o.state_dict()); train(o2)
ckpt = copy.deepcopy({"opt": o2.state_dict(), "epoch": 1})
o3 = torch.optim.Adam(n.parameters()); o3.load_state_dict(ckpt["opt"]); train(o3)
print(ckpt["epoch"], "x" in ckpt, ckpt.get("epoch"), len(ckpt))
