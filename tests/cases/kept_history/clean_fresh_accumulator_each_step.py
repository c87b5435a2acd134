# clean
# Add a weight penalty to each step's loss before back-propagating it.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for inputs in torch.randn(32, 8, 4):
    penalty = torch.zeros(())
    for parameter in model.parameters():
        penalty += parameter.abs().sum()
    loss = F.mse_loss(model(inputs), inputs[:, :1])
    loss += 1e-3 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
result = model[0].weight.detach()
