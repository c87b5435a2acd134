# note: alias-write
# cured: e.state.tolist() == [1, 1]
import torch

class Env:
    def __init__(self): self.start = torch.zeros(2)
    def reset(self): self.state = self.start
    def step(self): self.state += 1  # @write
e = Env()
for _ in range(3):
    e.reset()
    e.step()
