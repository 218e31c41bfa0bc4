"""The options that `predict`, `evaluate` and `export` share."""

import argparse
import re


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="M", help="a workdir or a safetensors export (default: the shipped weights)")
    add("--threshold", type=float, metavar="P", help="the moving probability to pass (default: the model's)")


def size(text: str) -> tuple[int, int]:
    """Reads HxW as (height, width)."""
    if not (sides := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; give height x width, such as 260x346")
    return int(sides[1]), int(sides[2])
