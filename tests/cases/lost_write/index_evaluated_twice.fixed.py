# clean
import torch
torch.manual_seed(0)
t = torch.arange(10.0)
t[torch.randperm(10)[:3]] += 100
result = t
