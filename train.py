"""The same as `jaxformer train`. See `python train.py --help`."""

from jaxformer.cli import main

if __name__ == "__main__":
    main(command="train")
