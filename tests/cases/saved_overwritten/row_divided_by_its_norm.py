# error: saved-overwritten
# Normalise each row of a projection.
import torch

torch.manual_seed(0)
projection = torch.randn(3, 4, requires_grad=True)
rows = projection * 2
for index in range(3):
    rows[index] = rows[index] / rows[index].norm()  # @saved @write
(rows * torch.arange(4.0)).sum().backward()  # @raised
result = projection.grad
