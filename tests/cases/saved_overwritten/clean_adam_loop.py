# clean
# Train a small network with Adam and gradient clipping.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(4):
    opt.zero_grad(set_to_none=False)
    F.mse_loss(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    opt.step()
result = model[0].weight.grad
