# error: saved-overwritten
# cured: as meant
import torch

def f(x):
	y = x.exp()  # @saved
	v = y[1:]
	v += (1 +  # @write
		2)
	return y
x = torch.rand(3, requires_grad=True)
f(x).square().sum().backward()  # @raised
