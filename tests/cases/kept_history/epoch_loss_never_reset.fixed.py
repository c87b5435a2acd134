# clean
import torch
model, xs = torch.nn.Linear(3, 1), torch.randn(4, 5, 3)
opt, curve = torch.optim.SGD(model.parameters(), 0.1), []
for epoch in range(3):
    loss = 0
    for x in xs:
        loss += model(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    curve.append(loss.item())
result = torch.tensor(curve)
