# note: alias-write
# fix: verified
# Capture a convolution's raw output with a hook to see how much of it is negative.
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(inplace=True), nn.Conv2d(3, 2, 3))
captured = {}

def remember(module, inputs, output):
    captured["conv"] = output.detach()

handle = net[0].register_forward_hook(remember)
net(torch.randn(2, 1, 8, 8))  # @write
handle.remove()
result = (captured["conv"] < 0).float().mean()
