# warning: alias-write
# cured: not moms[0].equal(moms[1])
import torch

ps = [torch.randn(3, requires_grad=True) for _ in range(3)]
moms = [torch.zeros(3)] * len(ps)
for _ in range(2):
    sum(p.square().sum() for p in ps).backward()
    with torch.no_grad():
        for p, m in zip(ps, moms):
            m.mul_(0.9).add_(p.grad)  # @write
            p -= 0.1 * m
