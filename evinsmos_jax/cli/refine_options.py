"""The options that `predict` and `evaluate` share for refining masks with SAM."""

import argparse
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from evinsmos_jax.errors import InputError

if TYPE_CHECKING:
    from evinsmos_jax.tracking.follower import Tracked

Refiner = Callable[[Iterable["Tracked"]], Iterator["Tracked"]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--refine", action="store_true", help="redraw tracked objects with SAM 2.1; needs frames and an extra"
    )
    add("--refine-model", metavar="DIR", help="a local copy of SAM 2.1 (default: tiny, from Hugging Face)")


def refiner(args: argparse.Namespace) -> Refiner:
    """What to do with a recording's tracked results, which without `--refine` is nothing."""
    if not args.refine:
        if args.refine_model:
            raise InputError("--refine-model does nothing alone; add --refine")
        return iter
    from evinsmos_jax.refinement.refiner import refine
    from evinsmos_jax.refinement.sam import Sam

    return functools.partial(refine, guesser=Sam(args.refine_model))
