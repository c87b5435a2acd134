# error: silent-overwrite
# try: Drop `.data`
# fix: verified
# The repaired gradient must be the derivative of the loss, so the write has to be recorded.
import torch
x = torch.tensor([0.2, -0.4, 0.9, 0.1], requires_grad=True)
gate = x.sigmoid()  # @saved
gate.data[1::2] = 0.25  # @write
(gate * torch.arange(4.0)).square().sum().backward()
result = x.grad
