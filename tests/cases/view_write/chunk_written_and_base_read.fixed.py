# clean
import torch
boxes = torch.randn(3, 4, requires_grad=True)
out = boxes * 3
centre, size = out[:, :2], out[:, 2:]
centre *= 2
out.prod(1).sum().backward()
result = boxes.grad
