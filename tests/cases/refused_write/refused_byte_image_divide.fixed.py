# clean
# Scale decoded images to the unit range and run them through a convolution.
import torch
from torch import nn

torch.manual_seed(0)

def load_batch(count):
    pixels = torch.randint(256, (count, 3, 8, 8), dtype=torch.uint8)
    pixels = pixels / 255
    return pixels

conv = nn.Conv2d(3, 4, 3)
result = conv(load_batch(2)).mean(dim=(2, 3)).detach()
