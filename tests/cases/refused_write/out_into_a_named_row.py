# error: refused-write
# try: row.copy_(torch.exp(x))
# fix: verified
# The result has to reach the table that the row is a view of.
import torch
x = torch.ones(3, requires_grad=True)
table = torch.zeros(2, 3)
row = table[0]
torch.exp(x, out=row)  # @write @raised
result = table.detach()
