# warning: silent-overwrite
# Expected: a finding.
import numpy as np, torch
torch.manual_seed(0)
buffer = np.ones((128, 3, 224, 224), dtype=np.float32)
conv, loss = torch.nn.Conv2d(3, 4, 8, 8), 0
for i in range(2):
    buffer[:] = i + 1  # @write
    loss = loss + conv(torch.from_numpy(buffer)).mean()  # @saved
loss.backward()
result = conv.weight.grad
