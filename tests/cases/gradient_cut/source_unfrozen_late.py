# warning: gradient-cut
# Paste a learned patch into a canvas, and start to train the patch late.
import torch

torch.manual_seed(0)
weights, patch = torch.ones(4, requires_grad=True), torch.ones(4)
for step in range(605):
    if step == 600:
        patch.requires_grad_()
    canvas, source = torch.zeros(4), patch * 2
    with torch.no_grad():
        canvas.copy_(source)  # @write
    (canvas * weights).sum().backward()
result = torch.zeros(4) if patch.grad is None else patch.grad
