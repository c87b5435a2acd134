# error: protected-write
from torch import nn
import inplace_magic

clients = [nn.Linear(2, 1) for _ in range(3)]
inplace_magic.protect(clients)
total = clients[0].state_dict()
for client in clients[1:]:
    for name, tensor in client.state_dict().items():
        total[name] += tensor  # @write
