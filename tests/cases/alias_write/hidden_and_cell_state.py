# warning: alias-write
# cured: not c.h.equal(c.c)
import torch

class Cell:
    def __init__(self):
        self.h = self.c = torch.zeros(4)
    def step(self, x):
        self.c.mul_(.5).add_(x)
        self.h.copy_(torch.tanh(self.c))  # @write
        return self.h.sum().item()
c = Cell()
for _ in range(3): print(c.step(torch.randn(4)))
