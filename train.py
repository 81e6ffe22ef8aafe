"""`python train.py ARGS` is `jaxdet train ARGS`."""

import sys

from jaxdet.cli.main import run_program

if __name__ == "__main__":
    sys.exit(run_program(["train", *sys.argv[1:]]))
