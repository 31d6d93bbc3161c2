"""`python -m splatpack` is the `splatpack` command."""

from splatpack.cli.main import main

if __name__ == "__main__":
    main()
