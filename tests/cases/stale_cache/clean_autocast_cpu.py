# clean
# Train for a few steps in mixed precision on the CPU.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 4))
x, y = torch.randn(16, 4), torch.randn(16, 4)

for _ in range(3):
    model.zero_grad()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        out = model(x)
        out *= 0.5
        loss = F.mse_loss(out, y)
    loss.backward()
    with torch.no_grad():
        for p in model.parameters():
            p.sub_(0.1 * p.grad)
result = model[0].weight.grad
