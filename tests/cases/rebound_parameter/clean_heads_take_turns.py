# clean
# after: training
heads = [nn.Linear(4, 1) for _ in range(2)]
opt = torch.optim.SGD([*net[0].parameters(), *nn.ModuleList(heads).parameters()], lr=0.1)
for step in range(4):
    net[2] = heads[step % 2]
    fit(net, opt, 1)
