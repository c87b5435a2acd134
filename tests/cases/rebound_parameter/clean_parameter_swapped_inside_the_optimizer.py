# clean
# after: training
opt = torch.optim.Adam([w])
for i in range(4):
    w.sum().backward(); opt.step(); opt.zero_grad()
    w = nn.Parameter(torch.cat([w.detach(), w.detach()[:1]]))
    opt.param_groups[0]["params"][0] = w
