# error: view-write
# try: on line 7: indent it
import torch

w = torch.rand(3, 3, requires_grad=True)
with torch.no_grad():
    row = w[0]
row += 1  # @write @raised
w.square().sum().backward()
