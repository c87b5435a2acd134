# error: saved-overwritten
# try: `h = h.detach()` and then `c = c.detach()`
import torch
from torch import nn

lstm, head = nn.LSTM(2, 3), nn.Linear(3, 1)
opt = torch.optim.SGD([*lstm.parameters(), *head.parameters()], lr=0.1)
h, c = torch.zeros(1, 1, 3), torch.zeros(1, 1, 3)
for chunk in torch.randn(3, 4, 1, 2):
    out, (h, c) = lstm(chunk, (h, c))  # @saved
    loss = head(out).square().mean()
    opt.zero_grad()
    loss.backward(retain_graph=True)  # @raised
    opt.step()  # @write
