# clean
# Find the input that most excites one unit of a network by gradient ascent.
import torch
from torch import nn

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).requires_grad_(False)
stimulus = torch.randn(6, requires_grad=True)

for _ in range(5):
    activation = network(stimulus)[1]
    activation.backward()
    stimulus = (stimulus + 0.3 * stimulus.grad).detach().requires_grad_()
result = stimulus.detach()
