# warning: alias-write
import torch

class Adam:
    def __init__(self, ps):
        self.m = [torch.zeros_like(p) for p in ps]
        self.v = list(self.m)
    def step(self, gs):
        for g, m, v in zip(gs, self.m, self.v):
            m.lerp_(g, .1)
            v.lerp_(g * g, .01)  # @write
            u = m / (v + 1)
o = Adam([torch.ones(2), torch.ones(3)])
for _ in range(2): o.step([torch.ones(2), torch.ones(3)])
