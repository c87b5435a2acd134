# clean
# Move a trainable tensor by one.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
with torch.no_grad():
    x += 1
x.square().sum().backward()
