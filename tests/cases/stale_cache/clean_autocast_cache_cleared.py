# clean
# Score a layer at several pruning levels inside one mixed-precision block.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 3)
inputs, labels = torch.randn(20, 8), torch.randint(3, (20,))

scores = []
with torch.no_grad(), torch.autocast("cpu", dtype=torch.bfloat16):
    for threshold in (0.0, 0.15, 0.3):
        model.weight.masked_fill_(model.weight.abs() < threshold, 0)
        torch.clear_autocast_cache()
        scores.append(F.cross_entropy(model(inputs), labels))
result = torch.stack(scores)
