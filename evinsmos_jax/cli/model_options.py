"""The options that `predict`, `evaluate` and `export` share."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="M", help="a workdir, a safetensors export, or shipped (the default)")
    add("--threshold", type=float, metavar="P", help="the moving probability to pass (default: the model's)")
