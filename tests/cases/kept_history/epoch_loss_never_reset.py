# error: kept-history
# try: Reset `loss` in each round
# fix: verified
# Train on a sum over each epoch that is never set back to zero.
import torch
model, xs = torch.nn.Linear(3, 1), torch.randn(4, 5, 3)
opt, curve = torch.optim.SGD(model.parameters(), 0.1), []
loss = 0
for epoch in range(3):
    for x in xs:
        loss += model(x).square().mean()  # @write
    opt.zero_grad()
    loss.backward()
    opt.step()
    curve.append(loss.item())
result = torch.tensor(curve)
