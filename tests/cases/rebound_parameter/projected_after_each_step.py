# warning: rebound-parameter
# after: training
# cured: torch.allclose(w, torch.tensor(0.1))
opt = torch.optim.SGD([w], lr=0.25)
for _ in range(3):
    opt.zero_grad()
    w.sum().backward()
    opt.step()
    w = w.clamp(0.1, 1).detach().requires_grad_()  # @write
