# clean
# Track the total loss, a feature average and a queue of recent features while training.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Linear(4, 3), nn.Linear(3, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.05)
total, average, queue = torch.zeros(()), torch.zeros(3), torch.zeros(5, 8, 3)

for step, inputs in enumerate(torch.randn(35, 8, 4)):
    features = encoder(inputs)
    loss = F.mse_loss(head(features), inputs[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
    queue[step % len(queue)] = features.detach()
    with torch.no_grad():
        average.lerp_(features.mean(dim=0), 0.1)
result = average + total / 35
