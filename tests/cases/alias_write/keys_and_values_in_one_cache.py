# warning: alias-write
# cured: not c.k.equal(c.v)
import torch

class Cache:
    def __init__(self):
        self.k = torch.zeros(5, 4)
        self.v = self.k
    def put(self, i, k, v):
        self.k[i] = k
        self.v[i] = v  # @write
        return self.k[:i+1], self.v[:i+1]
c = Cache()
for i in range(3):
    k, v = c.put(i, torch.randn(4), torch.randn(4))
    print((k @ v.T).sum())
