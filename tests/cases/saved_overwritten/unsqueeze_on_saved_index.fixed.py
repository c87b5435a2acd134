# clean
# Pick the best-matching patch for each image and gather its features.
import torch
from torch import nn

torch.manual_seed(0)
embed, rate = nn.Linear(5, 4), nn.Linear(4, 1)
patches = embed(torch.randn(3, 7, 5))
scores = rate(patches).squeeze(-1)

best_score, best = scores.max(dim=1)
best = best.unsqueeze(1)
chosen = patches.gather(1, best[..., None].expand(-1, -1, 4))
loss = chosen.square().mean() - best_score.mean()
loss.backward()
