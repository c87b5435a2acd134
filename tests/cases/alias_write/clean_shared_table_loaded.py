# clean
import torch
from torch import nn

class L(nn.Module):
    def __init__(self, c): super().__init__(); self.register_buffer("c", c)
c = torch.rand(3); m = nn.Sequential(L(c), L(c))
m.load_state_dict({k: v * 2 for k, v in m.state_dict().items()})
for b in (m[0].c, m[1].c): b.zero_()
m[0].c.zero_(); m[1].c.zero_(); print(m[0].c)
