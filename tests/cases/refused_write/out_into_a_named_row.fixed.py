# clean
import torch
x = torch.ones(3, requires_grad=True)
table = torch.zeros(2, 3)
row = table[0]
row.copy_(torch.exp(x))
result = table.detach()
