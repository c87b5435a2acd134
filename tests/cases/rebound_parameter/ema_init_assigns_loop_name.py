# warning: rebound-parameter
import torch
from torch import nn

def build(frozen=False):
    net = nn.Sequential(nn.Linear(6, 12), nn.LeakyReLU(0.1), nn.Linear(12, 3))
    return net.requires_grad_(not frozen)

class WeightAverage:
    def __init__(self, student, teacher, keep=0.99):
        self.keep = keep
        self.fast = list(student.state_dict().values())
        self.slow = list(teacher.state_dict().values())
        for fast, slow in zip(self.fast, self.slow):
            fast = slow  # @write

    def step(self):
        for fast, slow in zip(self.fast, self.slow):
            slow.mul_(self.keep).add_(fast * (1 - self.keep))
            fast.mul_(1 - 1e-4)

xs, ys = torch.randn(48, 6), torch.randint(3, (48,))
# %%
student, teacher = build(), build(frozen=True)
opt = torch.optim.Adam(student.parameters(), 2e-3)
average = WeightAverage(student, teacher)
for x, y in zip(xs.split(8), ys.split(8)):
    loss = nn.functional.cross_entropy(student(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    average.step()
result = torch.cat([p.detach().flatten() for p in teacher.parameters()])
