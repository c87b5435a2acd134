# clean
import torch

a, b = torch.rand(5), torch.zeros(5)
for _ in range(4):
    b[1:-1] = a[2:] + a[:-2]
    a, b = b, a
print(a, b)
