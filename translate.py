"""The same as `jaxformer translate`. See `python translate.py --help`."""

from jaxformer.cli import main

if __name__ == "__main__":
    main(command="translate")
