# error: rebound-parameter
# after: training
# cured: params[0].sum() == 0
params = [w, torch.ones(1, requires_grad=True)]
for _ in range(2):
    sum(p.sum() for p in params).backward()
    params = [p - 0.25 * p.grad for p in params]  # @write
