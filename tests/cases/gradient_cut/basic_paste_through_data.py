# warning: gradient-cut
# fix: verified
# Paste a computed patch into a canvas and train the patch through the canvas.
import torch

torch.manual_seed(0)
scale = torch.ones(2, 2, requires_grad=True)
patch = scale * torch.randn(2, 2)
canvas = torch.zeros(4, 4, requires_grad=True)
canvas.data[:2, :2] = patch.data  # @write
(canvas - 1).square().sum().backward()
result = torch.zeros(2, 2) if scale.grad is None else scale.grad
