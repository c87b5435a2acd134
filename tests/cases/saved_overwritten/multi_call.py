# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, 3, requires_grad=True)
p = x.softmax(-1)  # @saved
p.masked_fill_(  # @write
    torch.eye(3).bool(),  # no self loops
    0.0,
)
(p * x).sum().backward()  # @raised
