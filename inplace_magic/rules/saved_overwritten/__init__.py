"""`saved-overwritten`: a tensor that an op saved is written, and the version check refuses it.

    y = x.exp()
    y += 1
    y.sum().backward()

Left alone: a library's loading of weights under a graph that no backward uses, as captum's.
"""
