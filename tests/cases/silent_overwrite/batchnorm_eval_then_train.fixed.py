# clean
# Train on one batch with frozen statistics while adapting the statistics to a new domain.
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 1))
source, labels = torch.randn(16, 4), torch.randn(16, 1)
new_domain = 8 * torch.randn(16, 4) + 3

net.eval()
pred = net(source)
loss = (pred - labels).pow(2).mean()
loss.backward()

net.train()
with torch.no_grad():
    net(new_domain)
result = net[0].weight.grad
