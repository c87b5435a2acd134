# error: alias-write
import torch
import torch.nn.functional as F

y = torch.tensor([0., 1., 0.]); hinge_y = y.float()
hinge_y[hinge_y == 0] = -1  # @write
F.binary_cross_entropy(torch.rand(3), y)
