# clean
# after: training
opt = torch.optim.LBFGS(net.parameters(), max_iter=4)
def closure():
    opt.zero_grad()
    loss = torch.zeros(())
    for part in X.chunk(2):
        loss += net(part).square().mean()
    loss.backward()
    return loss
opt.step(closure)
