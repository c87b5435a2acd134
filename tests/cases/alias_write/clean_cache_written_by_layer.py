# clean
import torch

class L:
    def __init__(self, c, n): self.c, self.n = c, n
    def f(self, t):
        self.c[self.n, t] = torch.rand(2)
        self.c[self.n, t] += 1
        return self.c[self.n, :t + 1].sum()
c = torch.zeros(2, 4, 2); ls = [L(c, 0), L(c, 1)]
for t in range(4):
    for l in ls: l.f(t)
print(c)
