# note: alias-write
# cured: oa.state[a.bias]['step'] == 2
import torch
from torch import nn

a = nn.Linear(2, 1); oa = torch.optim.Adam(a.parameters())
def train(n, o):
    for _ in range(2):
        o.zero_grad(); n(torch.ones(2)).square().backward(); o.step()  # @write
train(a, oa)
saved = oa.state_dict()
train(a, oa)
oa.load_state_dict(saved)
