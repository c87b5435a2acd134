# clean
import copy
import torch
from torch import nn

class Member:
    def __init__(self, lr):
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        self.opt = torch.optim.Adam(self.net.parameters(), lr)

    def train(self, xs, ys):
        for _ in range(3):
            rows = torch.randint(len(xs), (16,))
            loss = nn.functional.mse_loss(self.net(xs[rows]), ys[rows])
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()
        return loss.item()

    def inherit(self, parent):
        self.net.load_state_dict(parent.net.state_dict())
        self.opt.load_state_dict(copy.deepcopy(parent.opt.state_dict()))
        self.opt.param_groups[0]["lr"] *= 1.2

population = [Member(lr) for lr in (0.001, 0.01, 0.03)]
xs = torch.randn(64, 4)
ys = xs.sum(1, keepdim=True).sin()
# %%
for generation in range(3):
    scores = [member.train(xs, ys) for member in population]
    best, worst = scores.index(min(scores)), scores.index(max(scores))
    population[worst].inherit(population[best])
result = torch.cat([p.detach().flatten() for m in population for p in m.net.parameters()])
