# clean
# after: training
for step in range(6):
    loss = net(X).square().mean()
    loss /= 2
    loss += 0.01 * net[0].weight.norm()
    loss.backward()
    if step % 2:
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        opt.zero_grad()
