# error: saved-overwritten
# cured: as meant
import numpy as np
import torch

x = torch.rand(3, requires_grad=True)
a = np.ones(3, dtype="float32")
t = torch.from_numpy(a)
loss = (x * t).sum()  # @saved
t += 1  # @write
loss.backward()  # @raised
total = torch.tensor(a.sum())
