# error: saved-overwritten
# try: y.exp().clone()
# The other holder is in the middle of a long list.
import torch
x = torch.tensor([0.1, 0.5, 0.9], requires_grad=True)
outs = []
for i in range(1200):
    y = x * (i / 1200)
    if i == 700:
        keep = y = y.exp()  # @saved
    outs.append(y)
keep += 1  # @write
torch.stack(outs).square().sum().backward()  # @raised
result = x.grad
