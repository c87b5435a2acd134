# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.float().exp()  # @saved
y += torch.ones(3, dtype=torch.float64)  # @write
(y @ x).backward()  # @raised
