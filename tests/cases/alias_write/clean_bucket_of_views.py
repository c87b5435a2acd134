# clean
import torch

class B:
    def __init__(self):
        self.flat = torch.zeros(6); self.views = list(self.flat.split(3))
    def go(self, gs):
        for v, g in zip(self.views, gs): v.add_(g)
        self.flat.div_(2)
        return [v.sum() for v in self.views]
b = B()
for _ in range(3): b.go([torch.ones(3)] * 2)
