# clean
import torch

m = torch.zeros(4).expand(3, 4)
m.fill_(2)
m.masked_fill_(torch.arange(4) > 2, 0)
base = torch.zeros(4); e = base.expand(2, 4); base[0] = 1
r = m + 1, e + 1
one = torch.zeros(4).expand(1, 4); one[0, 1] = 2; print(one)
