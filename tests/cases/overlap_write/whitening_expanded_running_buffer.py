# error: overlap-write
# try: .expand(groups, size, size).clone()
# fix: verified
# An earlier cell's `__init__` expands a running statistic.
import torch
from torch import nn

class GroupWhitening(nn.Module):
    def __init__(self, groups, size, momentum=0.1):
        super().__init__()
        self.groups, self.size, self.momentum = groups, size, momentum
        self.register_buffer("centre", torch.zeros(groups, size, 1))
        self.register_buffer("whitener", torch.eye(size).expand(groups, size, size))

    def forward(self, x):
        g = x.T.reshape(self.groups, self.size, -1)
        centre, w = self.centre, self.whitener
        if self.training:
            centre = g.mean(-1, keepdim=True)
            cov = (g - centre) @ (g - centre).mT / len(x) + 1e-3 * torch.eye(self.size)
            trace = cov.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
            w = torch.eye(self.size).repeat(self.groups, 1, 1)
            for _ in range(3):
                w = 1.5 * w - 0.5 * w @ w @ w @ (cov / trace)
            w = w / trace.sqrt()
            with torch.no_grad():
                m = self.momentum
                self.centre.copy_(m * centre + (1 - m) * self.centre)
                self.whitener.copy_(m * w + (1 - m) * self.whitener)  # @write @raised
        return (w @ (g - centre)).reshape(-1, len(x)).T

net = nn.Sequential(nn.Linear(5, 8), GroupWhitening(2, 4), nn.ReLU(), nn.Linear(8, 3))
opt = torch.optim.SGD(net.parameters(), 0.1)
xs, ys = torch.randn(64, 5), torch.randint(3, (64,))
# %%
for x, y in zip(xs.split(16), ys.split(16)):
    loss = nn.functional.cross_entropy(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
net.eval()
result = net(xs).detach()
