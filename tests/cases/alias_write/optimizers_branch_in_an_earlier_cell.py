# warning: alias-write
import copy
import torch
from torch import nn

a = nn.Linear(2, 1); oa = torch.optim.SGD(a.parameters(), .1, momentum=.9)
def train(n, o):
    for _ in range(2):
        o.zero_grad(); n(torch.ones(2)).square().backward(); o.step()  # @write
train(a, oa)
b = copy.deepcopy(a); ob = torch.optim.SGD(b.parameters(), .1, momentum=.9); ob.load_state_dict(oa.state_dict())
# %%
train(a, oa)
train(b, ob)
