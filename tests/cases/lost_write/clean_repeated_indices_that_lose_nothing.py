# clean
# after: training
index = torch.tensor([1, 2, 0, 0])
t[0, index] += torch.tensor([1.0, 1.0, 0.0, 0.0])
t[0, index] = 1
t[1, index] /= 2
t[torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1])] += 1
t.index_put_((index,), torch.tensor(1.0), accumulate=True)
