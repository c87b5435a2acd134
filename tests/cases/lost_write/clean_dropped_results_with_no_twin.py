# clean
# after: training
t.sum()
t + 1
t.gt(3)
net(X).sigmoid()
torch.ones(3).exp()
seen = set()
seen.add(t.mul(2))
print(t.clamp(0, 1))
