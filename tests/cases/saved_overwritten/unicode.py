# error: saved-overwritten
# cured: as meant
import torch

größe = torch.rand(3, requires_grad=True)
é = "ü"; ÿ = größe.exp(); ṽ = ÿ[1:]  # @saved
ṽ += 1  # @write
ÿ.square().sum().backward()  # @raised
