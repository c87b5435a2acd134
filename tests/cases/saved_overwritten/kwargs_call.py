# error: saved-overwritten
# cured: as meant
import torch
import torch.nn.functional as F

x = torch.rand(3, 4, requires_grad=True)
y = torch.tensor([1, 2, 3]); ys = [y]
def f(t):
    return F.cross_entropy(target=t, input=x)  # @saved
l = f(y)
y -= 1  # @write
(l + f(ys[0])).backward()  # @raised
