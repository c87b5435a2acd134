# warning: alias-write
# cured: stats['tp'].tolist() == [1, 1, 1]
import torch

z = torch.zeros(3)
stats = dict.fromkeys(["tp", "fp", "fn"], z)
for i in range(3):
    stats["tp"][i] += 1
    stats["fp"][i] += 2  # @write
print(stats)
