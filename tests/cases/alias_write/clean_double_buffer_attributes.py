# clean
import torch

class S:
    def __init__(self): self.a, self.b = torch.rand(5), torch.zeros(5)
    def f(self):
        self.b[1:-1] = self.a[2:] + self.a[:-2]
        self.b *= .5
        self.a, self.b = self.b, self.a
    def g(self):
        self.b += self.a
        self.a, self.b = self.b, self.a
s = S()
for _ in range(4): s.f()
for _ in range(4): s.g()
print(s.a, s.b)
