# clean
# Load pretrained weights into an empty network, give it a new head and fine-tune it.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

def make_model():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 10))

checkpoint = make_model().state_dict()
with torch.device("meta"):
    model = make_model()
model.load_state_dict(checkpoint, assign=True)
model[2] = nn.Linear(8, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

inputs, labels = torch.randn(12, 6), torch.randint(3, (12,))
for _ in range(4):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
result = model[2].weight.detach()
