# error: saved-overwritten
# cured: as meant
import torch

def main():
    x = torch.rand(3, requires_grad=True)
    y = x.exp()  # @saved
    def bump():
        y.add_(1)  # @write
    bump()
    y.square().sum().backward()  # @raised
    return x.grad
g = main()
