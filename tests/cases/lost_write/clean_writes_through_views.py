# clean
# after: training
t[0][1] = 5
t[:, 1:][0].zero_()
t.view(-1)[3] = 1
t.reshape(-1)[[1, 2]] = 0
t.float().mul_(2)
t.contiguous().t()[0] += 1
t[t > 5] *= 2
t[torch.tensor(1)][0] = 7
nn.init.zeros_(t[0])
net.state_dict()["0.bias"].zero_()
net.state_dict()["0.bias"][0] = 1
net.state_dict()["0.bias"] *= 2
