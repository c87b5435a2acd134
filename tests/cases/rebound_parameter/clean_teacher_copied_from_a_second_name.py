# clean
# after: training
teacher = net
teacher = copy.deepcopy(teacher)
for i in range(3):
    opt.zero_grad()
    (net(X) - teacher(X) + 1).square().mean().backward()
    opt.step()
