# error: saved-overwritten
# fix: verified
# Train a GRU on consecutive windows of one long signal, carrying its state along.
import torch
from torch import nn

torch.manual_seed(0)
signal = torch.sin(torch.linspace(0, 12, 41)).view(1, -1, 1)
gru = nn.GRU(1, 8, batch_first=True)
readout = nn.Linear(8, 1)
opt = torch.optim.SGD([*gru.parameters(), *readout.parameters()], lr=0.05)

state = None
for start in range(0, 40, 10):
    window = signal[:, start:start + 10]
    target = signal[:, start + 1:start + 11]
    features, state = gru(window, state)  # @saved
    loss = (readout(features) - target).square().mean()
    opt.zero_grad()
    loss.backward(retain_graph=True)  # @raised
    opt.step()  # @write
