# clean
# Build a lazy network with a dry run, check its shapes and calibrate its statistics.
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.LazyLinear(6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Linear(6, 2))
batches = torch.randn(4, 8, 5)

with torch.no_grad():
    model(batches[0])
    for batch in batches[1:]:
        model(batch)
model.to(torch.float64)
model.eval()
logits = model(batches[0].double())
torch.broadcast_shapes(logits.shape, (8, 2))
logits.sum().item()
result = logits.detach()
