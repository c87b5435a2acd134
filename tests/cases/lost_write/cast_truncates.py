# warning: lost-write
# try: Keep the converted tensor
# fix: verified
# Halve whole numbers through a cast. Writing the result back would truncate it.
import torch
t = torch.tensor([1, 2, 3])
t.float().div_(2)  # @write
result = t
