# warning: alias-write
# cured: a.total == 1
import torch

class Meter:
    def __init__(self, total=torch.zeros(())):
        self.total = total
    def add(self, x):
        self.total += x  # @write
a, b = Meter(), Meter()
a.add(1.); b.add(2.)
print(a.total)
