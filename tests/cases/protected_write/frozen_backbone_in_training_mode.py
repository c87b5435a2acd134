# error: protected-write
# try: Call `.eval()` on `backbone`
import torch
from torch import nn
import inplace_magic

backbone = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).requires_grad_(False)
inplace_magic.protect(backbone)
features = backbone(torch.rand(4, 2))  # @write
