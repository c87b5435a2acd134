# clean
# after: training
fit()
net[2] = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
fit(net, opt)
