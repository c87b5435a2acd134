# error: saved-overwritten
# Train a small autoencoder with dropout on its bounded code.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
# %%
class Autoencoder(nn.Module):
    def __init__(self, width, code_width):
        super().__init__()
        self.encode = nn.Linear(width, code_width)
        self.drop = nn.Dropout(0.2, inplace=True)
        self.decode = nn.Linear(code_width, width)

    def forward(self, inputs):
        code = torch.tanh(self.encode(inputs))  # @saved
        return self.decode(self.drop(code))  # @write
# %%
model = Autoencoder(8, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
inputs = torch.randn(12, 8)
# %%
optimizer.zero_grad()
F.mse_loss(model(inputs), inputs).backward()  # @raised
optimizer.step()
result = model.encode.weight.grad
