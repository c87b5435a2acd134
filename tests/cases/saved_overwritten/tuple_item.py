# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
pair = (x.exp(), x.sin())  # @saved
pair[0].mul_(2)  # @write
(pair[0] * pair[1]).sum().backward()  # @raised
