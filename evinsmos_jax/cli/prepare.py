"""Turn your own recordings or videos, with labels, into a dataset to train and evaluate on."""

import argparse
from pathlib import Path

from evinsmos_jax.cli import dataset_options, recording_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a recording with labels, or a folder of them"
    )
    dataset_options.add_arguments(parser)
    parser.add_argument(
        "--eval",
        nargs="*",
        metavar="NAME",
        help="the recordings to hold out, which may be none (default: the last and every fifth before it)",
    )
    recording_options.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.data.prepare.own_recordings import find_jobs
    from evinsmos_jax.data.protocol import NO_PROTOCOL

    jobs = find_jobs(args.source, recording_options.options(args), args.eval)
    dataset_options.write(jobs, args, NO_PROTOCOL)
