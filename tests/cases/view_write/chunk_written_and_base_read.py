# error: view-write
# try: tensor_split
# fix: verified
# Scale one half of some boxes, and then read them whole.
import torch
boxes = torch.randn(3, 4, requires_grad=True)
out = boxes * 3
centre, size = out.chunk(2, dim=1)
centre *= 2  # @write @raised
out.prod(1).sum().backward()
result = boxes.grad
