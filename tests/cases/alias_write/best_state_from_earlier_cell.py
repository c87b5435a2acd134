# note: alias-write
import torch
torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)
best = model.state_dict()
# %%
for i in range(3):
    opt.zero_grad()
    model(torch.ones(3)).sum().backward()
    opt.step()  # @write
model.load_state_dict(best)
result = model.weight
