# clean
# after: training
net[2] = nn.Linear(4, 1)
other = torch.optim.Adam(net[2].parameters())
net(X).sum().backward()
opt.step()
other.step()
