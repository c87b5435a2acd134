# clean
import torch

class S:
    def __init__(self):
        self.h, self.c = torch.zeros(2), torch.zeros(2); self.all = [self.h, self.c]
    def f(self):
        self.h += 1; self.c += self.h
        for s in self.all: s.mul_(.5)
        return self.h + self.c
s = S()
for _ in range(3): s.f()
