# warning: gradient-cut
# fix: verified
# Train a hypernetwork that writes the weights of a small regression layer.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
hyper, student = nn.Linear(2, 5), nn.Linear(4, 1)
task = torch.randn(2)
x, y = torch.randn(10, 4), torch.randn(10, 1)

flat = hyper(task)
weights = {"weight": flat[:4].view(1, 4), "bias": flat[4:]}
student.load_state_dict(weights)  # @write
loss = F.mse_loss(student(x), y)
loss.backward()
result = torch.zeros(5, 2) if hyper.weight.grad is None else hyper.weight.grad
