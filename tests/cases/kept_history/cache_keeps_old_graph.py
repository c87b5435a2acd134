# error: kept-history
# Fine-tune an attention layer that was written with a key cache for decoding.
import torch
from torch import nn

class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(4, 4)
        self.store = torch.zeros(8, 4)

    def forward(self, tokens):
        self.store[: len(tokens)] = self.key(tokens)  # @write
        return (tokens @ self.store[: len(tokens)].T).softmax(1) @ tokens

torch.manual_seed(0)
layer = Attend()
opt = torch.optim.SGD(layer.parameters(), lr=0.1)
for tokens in torch.randn(3, 5, 4):
    opt.zero_grad()
    layer(tokens).square().mean().backward()  # @raised
    opt.step()
result = layer.key.weight.detach()
