"""`kept-history`: recorded writes tie one tensor to the graphs of many rounds.

    loss.backward()
    total += loss

If backward raises, a variable that carries the graph with no write counts too: `h = rnn(x, h)`.

Left alone: writes within one round, and a chain that a later backward makes use of.
"""
