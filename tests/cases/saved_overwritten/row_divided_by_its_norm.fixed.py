# clean
# Normalise each row of a projection.
import torch

torch.manual_seed(0)
projection = torch.randn(3, 4, requires_grad=True)
rows = projection * 2
for index in range(3):
    row = rows[index].clone()
    rows[index] = row / row.norm()
(rows * torch.arange(4.0)).sum().backward()
result = projection.grad
