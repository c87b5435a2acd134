# note: alias-write
import torch
from torch import nn

def resize(image, boxes, side):
    boxes *= side / image.shape[-1]  # @write
    return nn.functional.interpolate(image[None], side)[0], boxes

def mirror(image, boxes):
    if torch.rand(()) < 0.5:
        left, right = image.shape[-1] - boxes[:, 2], image.shape[-1] - boxes[:, 0]
        boxes[:, 0] = left  # @write
        boxes[:, 2] = right  # @write
        image = image.flip(-1)
    return image, boxes

class Annotated(torch.utils.data.Dataset):
    def __init__(self, count):
        self.images = torch.rand(count, 1, 16, 16)
        self.boxes = [torch.tensor([[2.0, 3.0, 9.0, 12.0]]) + torch.rand(1, 4) for _ in range(count)]

    def __len__(self):
        return len(self.boxes)

    def __getitem__(self, i):
        image, boxes = self.images[i], self.boxes[i]
        image, boxes = mirror(image, boxes)
        return resize(image, boxes, 8)

loader = torch.utils.data.DataLoader(Annotated(8), batch_size=4)
net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 4))
opt = torch.optim.SGD(net.parameters(), 0.05)
# %%
for epoch in range(3):
    for images, boxes in loader:
        loss = nn.functional.smooth_l1_loss(net(images), boxes[:, 0])
        opt.zero_grad()
        loss.backward()
        opt.step()
result = torch.cat([p.detach().flatten() for p in net.parameters()])
