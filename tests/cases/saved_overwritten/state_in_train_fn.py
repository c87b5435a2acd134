# error: saved-overwritten
# try: model.hidden = tuple(part.detach() for part in model.hidden)
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 3)
        self.hidden = None
    def forward(self, x):
        y, self.hidden = self.rnn(x, self.hidden)  # @saved
        return y
def train_step(model, opt, x):
    opt.zero_grad()
    model(x).sum().backward(retain_graph=True)  # @raised
    opt.step()  # @write
net = Net()
opt = torch.optim.Adam(net.parameters())
# %%
train_step(net, opt, torch.randn(4, 1, 2))
train_step(net, opt, torch.randn(4, 1, 2))
