# clean
# after: training
learner = net
for _ in range(3):
    learner = copy.deepcopy(net)
    inner = torch.optim.SGD(learner.parameters(), lr=0.1)
    fit(learner, inner)
    for p, q in zip(net.parameters(), learner.parameters()):
        p.grad = (p - q).detach()
    opt.step()
