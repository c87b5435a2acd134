# error: leaf-write
# fix: verified
# Start a detection head with a low prior probability for the objectness output.
import math
import torch
from torch import nn

torch.manual_seed(0)


class Head(nn.Module):
    def __init__(self, anchors=3, fields=6, prior=0.02):
        super().__init__()
        self.conv = nn.Conv2d(8, anchors * fields, 1)
        nn.init.normal_(self.conv.weight, std=0.01)
        per_anchor = self.conv.bias.view(anchors, fields)
        per_anchor[:, 0] += math.log(prior / (1 - prior))  # @write @raised

    def forward(self, x):
        return self.conv(x)


head = Head()
head(torch.randn(1, 8, 4, 4)).sigmoid().mean().backward()
