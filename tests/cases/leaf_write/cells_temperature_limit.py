# error: leaf-write
# Train a contrastive model whose learned logit scale stays below a ceiling.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
# %%
class Contrastive(nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.text = nn.Linear(6, 4), nn.Linear(5, 4)
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, images, captions):
        self.log_scale.clamp_(max=4.6)  # @write @raised
        similarity = F.normalize(self.image(images)) @ F.normalize(self.text(captions)).T
        return similarity * self.log_scale.exp()
# %%
model = Contrastive()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
images, captions = torch.randn(8, 6), torch.randn(8, 5)
# %%
F.cross_entropy(model(images, captions), torch.arange(8)).backward()
optimizer.step()
result = model.log_scale.grad
