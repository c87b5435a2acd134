# note: alias-write
# after: training
# cured: best["0.weight"].equal(first)
best = net.state_dict(); epoch = 0
F.mse_loss(net(X), Y).backward()
opt.step()  # @write
print(best["0.weight"])
