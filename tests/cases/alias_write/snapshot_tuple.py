# note: alias-write
# try: `traj.append((t, x.clone()))`
import torch

x = torch.zeros(2)
traj = []
for t in range(3):
    x += 1  # @write
    traj.append((t, x))
path = torch.stack([p for _, p in traj])
