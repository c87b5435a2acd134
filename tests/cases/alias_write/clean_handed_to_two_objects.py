# clean
import torch

class Integrator:
    def __init__(self, x, v):
        self.x = x
        self.v = v
    def step(self):
        self.v -= .1 * self.x
        self.x += .1 * self.v
class Thermostat:
    def __init__(self, v):
        self.v = v
    def apply(self):
        self.v /= self.v.std()
x, v = torch.randn(5), torch.randn(5)
i = Integrator(x, v)
th = Thermostat(v)
for _ in range(3):
    i.step()
    th.apply()
print(v.std())
