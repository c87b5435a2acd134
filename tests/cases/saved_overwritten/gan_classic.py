# error: saved-overwritten
# try: `score = D(fake)` and then `g_loss = -score.mean()`
import torch
from torch import nn

G, D = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
og, od = torch.optim.SGD(G.parameters(), 0.1), torch.optim.SGD(D.parameters(), 0.1)
for _ in range(2):
    fake = G(torch.randn(4, 2))
    score = D(fake)  # @saved
    d_loss = score.mean() - D(torch.randn(4, 3)).mean()
    g_loss = -score.mean()
    od.zero_grad()
    d_loss.backward(retain_graph=True)
    od.step()  # @write
    og.zero_grad()
    g_loss.backward()  # @raised
    og.step()
