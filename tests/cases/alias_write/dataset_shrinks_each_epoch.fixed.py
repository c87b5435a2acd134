# clean
# Scale each image to the unit range as it is loaded.
import torch
from torch import nn

torch.manual_seed(0)
class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.pixels = torch.full((4, 4), 255.0)

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        image = self.pixels[index]
        image = image / 255
        return image

images, model = Images(), nn.Linear(4, 1)
for epoch in range(3):
    for batch in torch.utils.data.DataLoader(images, batch_size=2):
        model(batch).sum().backward()
result = batch.mean()
