# clean
# Prefetch the next batch and note losses in a table while its current rows are in use.
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
table = torch.randn(8, 4)  # three features, then a column for notes
upcoming = torch.randn(4, 4)

errors = (model(table[:4, :3]) - 1).pow(2)
table.data[4:] = upcoming
table.data[:4, 3] = errors.detach().squeeze(1)
errors.mean().backward()
result = model.weight.grad
