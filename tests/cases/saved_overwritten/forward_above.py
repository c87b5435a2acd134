# error: saved-overwritten
# try: Move the forward pass on lines 10-11 into the loop
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Sequential(nn.Linear(2, 4), nn.Tanh())
head = nn.Linear(4, 1)
opt = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1)
x, t = torch.randn(5, 2), torch.randn(5, 1)
feats = net(x)
pred = head(feats)  # @saved
for epoch in range(3):
    loss = F.mse_loss(pred, t)
    opt.zero_grad()
    loss.backward(retain_graph=True)  # @raised
    opt.step()  # @write
