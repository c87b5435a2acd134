# clean
import torch
from torch import nn

PAD = 0

class NextTokenCollator:
    def __call__(self, rows):
        batch = {"ids": nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)}
        targets = batch["ids"].clone()
        targets[targets == PAD] = -100
        batch["targets"] = targets
        return batch

class TinyLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(25, 8), nn.GRU(8, 8, batch_first=True), nn.Linear(8, 25)

    def forward(self, ids, targets):
        logits = self.head(self.rnn(self.embed(ids))[0])
        return nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), targets[:, 1:])

lm = TinyLM()
opt = torch.optim.AdamW(lm.parameters(), 1e-2)
dialogues = [torch.randint(1, 25, (n,)) for n in (5, 7, 4, 6, 8, 3, 6, 5)]
loader = torch.utils.data.DataLoader(dialogues, 4, collate_fn=NextTokenCollator())
# %%
for epoch in range(2):
    for batch in loader:
        loss = lm(**batch)
        loss.backward()
        opt.step()
        opt.zero_grad()
result = torch.cat([p.detach().flatten() for p in lm.parameters()])
