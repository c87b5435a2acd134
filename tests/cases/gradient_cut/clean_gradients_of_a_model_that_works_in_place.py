# clean
# after: training
acts = []
m = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))
m[1].register_forward_hook(lambda mod, i, o: acts.append(o))
out = m(X)
g = torch.autograd.grad(out.sum(), acts[0])
g = torch.autograd.functional.jacobian(m, X[0])
g = torch.autograd.functional.hessian(lambda x: m(x).sum(), X[0])
