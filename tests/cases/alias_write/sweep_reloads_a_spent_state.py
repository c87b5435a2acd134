# note: alias-write
# cured: start['state'][0]['step'] == 2
import copy
import torch
from torch import nn

a = nn.Linear(2, 1); oa = torch.optim.Adam(a.parameters())
def train(n, o):
    for _ in range(2):
        o.zero_grad(); n(torch.ones(2)).square().backward(); o.step()  # @write
train(a, oa)
start = copy.deepcopy(oa.state_dict())
for lr in (1, 2, 3):
    oa.load_state_dict(start)
    train(a, oa)
