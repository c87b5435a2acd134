# clean
import torch

class Ant:
    def __init__(self, ph): self.ph = ph
    def walk(self):
        i = torch.multinomial(self.ph, 1); self.ph[i] += .1
class Colony:
    def __init__(self): self.ph = torch.ones(4); self.ants = [Ant(self.ph) for _ in range(3)]
    def step(self):
        for a in self.ants: a.walk()
        self.ph *= .9
c = Colony()
for _ in range(3): c.step()
