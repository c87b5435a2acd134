# clean
# Blank out missing readings and add a bonus to each row's best-scoring items.
import torch

torch.manual_seed(0)
readings = torch.randn(4, 6)
readings[readings < -1] = float("nan")
readings[readings.isnan()] = 0

scores = readings.clone()
best = scores.topk(2, dim=1).indices
rows = torch.arange(4).unsqueeze(1)
scores[rows, best] += 1.0
seen = torch.zeros(6)
seen[best.flatten()] = 1.0
result = scores * seen
