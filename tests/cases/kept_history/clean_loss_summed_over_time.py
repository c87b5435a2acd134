# clean
# Sum a recurrent net's loss over the steps of each sequence, which needs the history.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell, head = nn.GRUCell(3, 5), nn.Linear(5, 3)
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
for sequence in torch.randn(3, 6, 2, 3):
    state, loss = None, 0
    for now, following in zip(sequence, sequence[1:]):
        state = cell(now, state)
        loss += F.mse_loss(head(state), following)
    opt.zero_grad()
    loss.backward()
    opt.step()
result = cell.weight_hh.detach()
