"""The IPython extension: the magic, the sources of cells, and what is shown in a shell."""
