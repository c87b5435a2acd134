# error: leaf-write
# try: `total = torch.tensor(0.0)`
import torch

w = torch.rand(3, requires_grad=True)
total = torch.tensor(0.0, requires_grad=True)
for i in range(3):
    total += w[i] ** 2  # @write @raised
total.backward()
