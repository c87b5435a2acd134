"""`python -m inplace_magic`."""

from .cli.command import main

if __name__ == "__main__":
    main()
