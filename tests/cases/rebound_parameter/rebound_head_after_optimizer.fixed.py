# clean
# Fine-tune a ten-class network on a three-class task.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU())
        self.head = nn.Linear(8, 10)

    def forward(self, inputs):
        return self.head(self.backbone(inputs))

model = Classifier()
model.head = nn.Linear(8, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

inputs, labels = torch.randn(18, 6), torch.randint(3, (18,))
for _ in range(5):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
result = model.head.weight.detach()
