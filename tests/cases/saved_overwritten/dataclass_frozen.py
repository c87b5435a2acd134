# error: saved-overwritten
# cured: as meant
import torch

import dataclasses
@dataclasses.dataclass(frozen=True)
class Out:
    probs: torch.Tensor
x = torch.rand(3, requires_grad=True)
o = Out(x.softmax(0))  # @saved
o.probs.mul_(2)  # @write
(o.probs * x).sum().backward()  # @raised
