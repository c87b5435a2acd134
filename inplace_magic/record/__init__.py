"""Watches a run: the tracer and the mode, and our records of its memory, saves and backwards."""
