"""The options that `predict`, `evaluate` and `export` share."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="M", help="a workdir or a safetensors export (default: the shipped weights)")
    add("--threshold", type=float, metavar="P", help="the moving probability to pass (default: the model's)")
