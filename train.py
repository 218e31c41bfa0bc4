"""Trains a model: `python train.py --config=configs/evimo.py [--workdir=DIR] [--config.a.b=VALUE]`."""

import sys

from evinsmos_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
