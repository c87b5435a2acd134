# clean
# Rank a catalogue for each query, reusing one buffer for the scores.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Linear(6, 4).eval()
catalogue = F.normalize(torch.randn(30, 4), dim=1)
scores = torch.zeros(5, 30)

best_items = []
for queries in torch.randn(3, 5, 6):
    torch.matmul(encoder(queries).detach(), catalogue.T, out=scores)
    best_items.append(scores.argmax(dim=1))
result = torch.cat(best_items)
