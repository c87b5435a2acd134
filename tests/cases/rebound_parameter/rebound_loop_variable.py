# warning: rebound-parameter
# Train a small regressor with a hand-written SGD step.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

@torch.no_grad()
def sgd_step(parameters, lr):
    for parameter in parameters:
        parameter = parameter - lr * parameter.grad  # @write

model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
inputs, targets = torch.randn(16, 4), torch.randn(16, 1)
losses = []
for _ in range(6):
    model.zero_grad()
    loss = F.mse_loss(model(inputs), targets)
    loss.backward()
    sgd_step(model.parameters(), lr=0.1)
    losses.append(loss.item())
result = torch.tensor(losses)
