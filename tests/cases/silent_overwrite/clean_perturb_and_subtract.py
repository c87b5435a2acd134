# clean
# Probe sharpness by adding noise to the weights and subtracting it before the backward pass.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)

loss = F.mse_loss(model(x), y)
noise = [0.05 * torch.randn_like(p) for p in model.parameters()]
for p, e in zip(model.parameters(), noise):
    p.data.add_(e)
with torch.no_grad():
    sharpness = F.mse_loss(model(x), y) - loss
for p, e in zip(model.parameters(), noise):
    p.data.sub_(e)
loss.backward()
result = model[0].weight.grad
