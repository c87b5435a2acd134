# warning: gradient-cut
# try: `out = out + w * b.data`
import torch

class Batch: pass
b = Batch(); b.data = torch.rand(3)
w = torch.rand(3, requires_grad=True)
out = torch.zeros(3, requires_grad=True) * 1
out.data += w * b.data  # @write
out.square().sum().backward()
