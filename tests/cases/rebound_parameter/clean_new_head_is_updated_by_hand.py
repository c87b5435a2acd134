# clean
# after: training
net[2] = nn.Linear(4, 1)
net(X).sum().backward()
opt.step()
for p in net[2].parameters():
    p.data -= 0.1 * p.grad
