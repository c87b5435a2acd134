# error: leaf-write
# try: `with torch.no_grad(): t += 0.1`
import torch

def perturb(t):
    t += 0.1  # @write @raised
x = torch.rand(3, requires_grad=True)
perturb(x)
x.square().sum().backward()
