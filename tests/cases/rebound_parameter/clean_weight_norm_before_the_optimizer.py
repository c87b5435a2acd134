# clean
# after: training
nn.utils.weight_norm(net[0])
parametrizations.spectral_norm(net[2])
opt = torch.optim.SGD(net.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
for _ in range(2):
    with parametrize.cached():
        loss = net(X).sum() + net(X).mean()
    loss.backward()
    opt.step()
    schedule.step()
