# error: kept-history
# try: Reset `total` in each round
# In the first round the total is a number, which has no `.detach_()`.
import torch
model, x = torch.nn.Linear(3, 1), torch.randn(5, 3)
opt = torch.optim.SGD(model.parameters(), 0.1)
total = 0
for step in range(3):
    opt.zero_grad()
    total += model(x).square().mean()  # @write
    total.backward()
    opt.step()
result = model.weight.detach()
