"""`rebound-parameter`: a name moves to a new tensor where a write was meant, and training misses it.

    w = w - 0.1 * w.grad

Left alone: a rebinding that the run shows no consequence of, as in MAML's inner loop.
"""
