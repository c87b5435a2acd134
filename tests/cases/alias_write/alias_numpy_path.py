# note: alias-write
# fix: verified
# Record the path that gradient descent takes across a bowl so it can be plotted.
import numpy as np
import torch

torch.manual_seed(0)
point = torch.randn(2, requires_grad=True)
curvature = torch.tensor([1.0, 4.0])

path = []
for _ in range(6):
    path.append(point.detach().cpu().numpy())
    (slope,) = torch.autograd.grad((curvature * point ** 2).sum(), point)
    with torch.no_grad():
        point -= 0.1 * slope  # @write
result = torch.from_numpy(np.stack(path))
