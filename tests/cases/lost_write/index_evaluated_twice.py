# warning: lost-write
# try: index = torch.randperm(10)[:3]
# fix: verified
# Add to three random elements, through an index that differs each time it is evaluated.
import torch
torch.manual_seed(0)
t = torch.arange(10.0)
t[torch.randperm(10)[:3]].add_(100)  # @write
result = t
