# clean
# Train a recurrent cell on consecutive windows, carrying its state along.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell, readout = nn.GRUCell(1, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *readout.parameters()], lr=0.05)
signal = torch.linspace(0, 12, 90).sin().view(30, 3, 1, 1)
state, predictions = torch.zeros(1, 4), torch.zeros(3, 1, 1)

for window in signal:
    for step, value in enumerate(window):
        predictions[step] = readout(state)
        state = cell(value, state)
    optimizer.zero_grad()
    F.mse_loss(predictions, window).backward()
    optimizer.step()
    state = state.detach()
    predictions.detach_()
result = readout.weight.detach()
