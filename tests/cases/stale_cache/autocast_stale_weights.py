# warning: stale-cache
# Train in mixed precision, with one autocast block round the whole loop.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(16, 4), torch.randn(16, 1)
losses = []
with torch.autocast("cpu", dtype=torch.bfloat16):
    for _ in range(4):
        opt.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        opt.step()  # @write
        losses.append(loss.item())
result = torch.tensor(losses)
