# note: rebound-parameter
import torch

xs = [torch.ones(2), torch.ones(3)]
for x in xs:
    x = x.double()  # @write
print(xs)
