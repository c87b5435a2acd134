"""`kept-history`: recorded writes tie one tensor to the graphs of many rounds.

    loss.backward()
    total += loss

Left alone: writes within one round, and a chain that a later backward makes use of.
"""
