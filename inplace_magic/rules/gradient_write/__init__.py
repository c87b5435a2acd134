"""`gradient-write`: a hook or a custom backward writes a gradient that another path shares.

    b.register_hook(lambda grad: grad.mul_(0.1))
    (a + b).square().sum().backward()

Left alone: a write that changes no gradient that was asked for.
"""
