# clean
import torch
from torch import nn

net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), .1); w = net.weight; params = list(net.parameters())
for p in params: pass
x = torch.ones(2); batch = x
# %%
for _ in range(3):
    x += 1
    opt.zero_grad(); (net(batch).sum() + w.norm() + sum(q.norm() for q in params)).backward(); nn.utils.clip_grad_norm_(params, 1); opt.step()
print(w, p)
