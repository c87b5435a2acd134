# clean
# Checkpoint a block that centres its output by a running mean.
import torch
from torch import nn

torch.manual_seed(0)
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, inputs):
        hidden = self.linear(inputs)
        with torch.no_grad():
            self.centre.lerp_(hidden.mean(0), 0.5)
        return torch.tanh(hidden - self.centre)

block, inputs = Block(), torch.randn(4, 4) + 2
block(inputs).sum().backward()
result = block.linear.weight.grad
