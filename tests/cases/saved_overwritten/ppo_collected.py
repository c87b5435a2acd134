# error: saved-overwritten
# try: before line 11: `old = old.detach()`
import torch
from torch import nn

policy = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
opt, states = torch.optim.SGD(policy.parameters(), lr=0.1), torch.randn(5, 3)
logps = []
for s in states:
    logps.append(policy(s).log_softmax(0))  # @saved
old = torch.stack(logps)
for epoch in range(2):
    (policy(states).log_softmax(1) - old).exp().mean().backward(retain_graph=True)  # @raised
    opt.step()  # @write
