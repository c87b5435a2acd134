# warning: alias-write
import torch

class Meter:
    total = torch.zeros(())
    def add(self, x):
        self.total += x  # @write
a, b = Meter(), Meter()
for _ in range(2):
    a.add(1.); b.add(2.)
print(a.total)
result = vars(a)["total"]  # `+=` has made it an attribute of its own, which `add_` would not
