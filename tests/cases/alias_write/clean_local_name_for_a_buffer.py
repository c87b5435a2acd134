# clean
import torch

class S:
    def __init__(self): self.buf = torch.zeros(2)
    def f(self):
        buf = self.buf
        buf.add_(1)
        return self.buf * 2
    def g(self):
        b = self.buf
        b += 1
        self.buf = b
        self.buf.mul_(2)
s = S()
for _ in range(3): s.f(); s.g()
