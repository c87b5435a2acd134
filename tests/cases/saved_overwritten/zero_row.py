# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, 3, requires_grad=True)
y = x.softmax(1)  # @saved
y[0].zero_()  # @write
(y * x).sum().backward()  # @raised
