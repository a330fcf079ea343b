"""`python -m jaxformer` is the `jaxformer` command."""

from jaxformer.cli import main

if __name__ == "__main__":
    main()
