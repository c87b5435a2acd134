# clean
# after: training
target = copy.deepcopy(net)
for i in range(6):
    loss = F.mse_loss(net(X), target(X))
    opt.zero_grad(); loss.backward(); opt.step()
    if i % 2: target = copy.deepcopy(net)
