# error: silent-overwrite
# cured: as meant
import torch
from torch import nn

class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.a = nn.Linear(3, 3), nn.Parameter(torch.rand(3, 3))
    def forward(self, x):
        return self.base(x) + x @ self.a  # @saved
    def merge_adapter(self):
        self.base.weight.data += self.a.data.T  # @write
model = Lora()
x = torch.rand(2, 3, requires_grad=True)
loss = model(x).square().sum()
model.merge_adapter()
acc = model(x).mean().item()
loss.backward()
