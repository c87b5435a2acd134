# clean
# after: training
loss = net(X).sum()
loss.backward(retain_graph=True)
loss += w.sum()
loss.backward()
