# clean
import torch

def step(pos, vel):
    vel += 0.1
    pos += vel * 0.1
pos, vel = torch.zeros(2), torch.zeros(2)
for _ in range(3):
    step(pos, vel)
    print(pos.sum())
