# clean
# after: training
for _ in range(3):
    with torch.autocast("cpu"):
        loss = net(X).float().sum()
    loss.backward()
    opt.step()
