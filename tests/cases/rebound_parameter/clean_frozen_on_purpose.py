# clean
# after: training
b = torch.zeros(1, requires_grad=True)
opt = torch.optim.SGD([w, b], lr=0.1)
fit(lambda x: x @ w + b, opt)
with torch.no_grad():
    w = w.detach().round()
fit(lambda x: x @ w + b, opt)
