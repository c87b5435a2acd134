# clean
# Get a saliency map for stored activations from the second half of a network.
import torch
from torch import nn

torch.manual_seed(0)
front = nn.Sequential(nn.Linear(6, 10), nn.ReLU(inplace=True), nn.Linear(10, 10))
back = nn.Sequential(nn.ReLU(), nn.Linear(10, 3))

with torch.no_grad():
    activations = front(torch.randn(4, 6))
activations.requires_grad_()
class_scores = back(activations)
class_scores[:, 1].sum().backward()
saliency = activations.grad.abs()
