# error: saved-overwritten
# try: after line 16: `h = h.detach()`
import torch
from torch import nn

rnn = nn.RNN(2, 3)
opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
def fit():
    h = None
    for x in torch.randn(3, 4, 1, 2):
        out, _ = rnn(x, h)  # @saved
        h = out[-1:]
        out.sum().backward(retain_graph=True)  # @raised
        with torch.no_grad():
            for p in rnn.parameters():
                p -= 0.1 * p.grad  # @write
                p.grad = None
fit()
