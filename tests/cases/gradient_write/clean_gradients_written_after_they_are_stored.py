# clean
# after: training
v = torch.ones(3, 1, requires_grad=True)
for leaf in (v, w):
    leaf.register_post_accumulate_grad_hook(lambda p: (p.grad.mul_(0.5), None)[1])
(v + w).square().sum().backward()
