"""`refused-write`: PyTorch refused an in-place op for a reason that has no kind of its own.

    counts /= 2    # on integers

Left alone: an error that the program catches.
"""
