# clean
import torch
t = torch.tensor([1, 2, 3])
t = t.float().div_(2)
result = t
