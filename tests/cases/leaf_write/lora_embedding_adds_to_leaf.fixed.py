# clean
import torch
from torch import nn
import torch.nn.functional as F

class LowRankEmbedding(nn.Module):
    def __init__(self, base, rank=2):
        super().__init__()
        self.base, self.scale = base, 2.0
        self.down = nn.ParameterDict({"task": torch.randn(base.num_embeddings, rank) * 0.1})
        self.up = nn.ParameterDict({"task": torch.randn(rank, base.embedding_dim) * 0.1})

    def forward(self, ids):
        vectors = self.base(ids)
        for name in self.down:
            vectors = vectors + F.embedding(ids, self.down[name]) @ self.up[name] * self.scale
        return vectors

def prepare_for_checkpointing(embedding):
    def needs_grad(module, inputs, output):
        output.requires_grad_(True)
    embedding.register_forward_hook(needs_grad)

lm = nn.Sequential(nn.Embedding(30, 8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 30))
lm.requires_grad_(False)
prepare_for_checkpointing(lm[0])
lm[0] = LowRankEmbedding(lm[0])
opt = torch.optim.AdamW([p for p in lm.parameters() if p.requires_grad], 1e-2)
corpus = torch.randint(30, (16, 7))
# %%
for ids in corpus.split(4):
    loss = F.cross_entropy(lm(ids[:, :-1]).transpose(1, 2), ids[:, 1:])
    loss.backward()
    opt.step()
    opt.zero_grad()
result = torch.cat([p.detach().flatten() for p in lm.parameters()])
