# clean
import torch

class L:
    def __init__(self, ws): self.ws = ws; self.w = torch.rand(3, 3)
    def f(self, x):
        torch.mm(x, self.w, out=self.ws)
        self.ws.relu_()
        return self.ws + 1
    def g(self, x):
        self.ws.copy_(x)
        return self.ws * 2
    def h(self, x):
        self.ws[:] = x
        return self.ws * 2
ws = torch.empty(3, 3); a, b = L(ws), L(ws); x = torch.rand(3, 3)
for _ in range(3): x = b.f(a.f(x))
for _ in range(3): x = b.g(a.g(x))
for _ in range(3): x = b.h(a.h(x))
