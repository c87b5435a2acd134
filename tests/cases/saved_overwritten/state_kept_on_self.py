# error: saved-overwritten
# Train a recurrent cell that remembers its own state.
import torch
from torch import nn

torch.manual_seed(0)
class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 4)
        self.state = torch.zeros(4, 4)

    def forward(self, inputs):
        self.state = self.cell(inputs, self.state)  # @saved
        return self.state

model = Memory()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs in torch.randn(3, 4, 4):
    optimizer.zero_grad()
    model(inputs).sum().backward(retain_graph=True)  # @raised
    optimizer.step()  # @write
result = model.cell.weight_hh.detach()
