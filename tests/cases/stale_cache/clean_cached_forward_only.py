# clean
# Compute a recurrence's orthogonal weight once for each sequence.
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import orthogonal

torch.manual_seed(0)
recurrence = orthogonal(nn.Linear(4, 4))
optimizer = torch.optim.SGD(recurrence.parameters(), lr=0.1)
sequence, target = torch.randn(5, 2, 4), torch.rand(2, 4)

losses = []
for _ in range(3):
    state = torch.zeros(2, 4)
    with parametrize.cached():
        for inputs in sequence:
            state = recurrence(state).add_(inputs).tanh()
    loss = F.mse_loss(state, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
result = torch.tensor(losses)
