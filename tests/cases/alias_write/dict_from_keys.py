# warning: alias-write
# cured: sums['loss'] != sums['acc']
import torch

sums = dict.fromkeys(["loss", "acc"], torch.zeros(()))
for _ in range(2):
    for k in sums:
        sums[k] += torch.rand(())  # @write
print(sums)
