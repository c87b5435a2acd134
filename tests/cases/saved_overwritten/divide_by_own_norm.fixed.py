# clean
# Fine-tune two projection heads with a contrastive loss on unit-length embeddings.
import torch
from torch import nn

torch.manual_seed(0)
picture_head = nn.Linear(12, 6)
caption_head = nn.Linear(9, 6)
pictures, captions = torch.randn(5, 12), torch.randn(5, 9)
pictures /= pictures.std()

p = picture_head(pictures)
c = nn.functional.normalize(caption_head(captions), dim=1)
p = p / p.norm(dim=1, keepdim=True)
similarity = p @ c.T
similarity /= 0.1
loss = nn.functional.cross_entropy(similarity, torch.arange(5))
loss.backward()
