# What a case with `# after: training` finds in its namespace.
import copy, time, timeit
import torch, torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, parametrizations, prune
from torch.func import vmap, jacrev
torch.manual_seed(0)
X, Y = torch.randn(8, 3), torch.randn(8, 1)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
w = torch.full((3, 1), 0.5, requires_grad=True)
t = torch.arange(12.0).view(3, 4)
first = net[0].weight.detach().clone()
def fit(model=net, opt=opt, steps=3):
    for _ in range(steps):
        opt.zero_grad()
        F.mse_loss(model(X), Y).backward()
        opt.step()
