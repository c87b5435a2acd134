# note: alias-write
# fix: verified
# Keep the weights with the lowest validation loss and restore them at the end.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x_train, y_train = torch.randn(6, 6), torch.randn(6, 1)
x_val, y_val = torch.randn(30, 6), torch.randn(30, 1)

best_loss, best_state = float("inf"), None
for epoch in range(20):
    opt.zero_grad()
    F.mse_loss(model(x_train), y_train).backward()
    opt.step()  # @write
    with torch.no_grad():
        val_loss = F.mse_loss(model(x_val), y_val).item()
    if val_loss < best_loss:
        best_loss, best_state = val_loss, model.state_dict()
model.load_state_dict(best_state)
result = model.weight.detach()
