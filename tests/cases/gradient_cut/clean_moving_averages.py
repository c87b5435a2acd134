# clean
# after: training
average = torch.optim.swa_utils.AveragedModel(net)
slow = copy.deepcopy(net).requires_grad_(False)
for _ in range(4):
    fit(steps=1)
    average.update_parameters(net)
    for s, p in zip(slow.parameters(), net.parameters()):
        s.data.mul_(0.9).add_(p.data, alpha=0.1)
