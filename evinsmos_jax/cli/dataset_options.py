"""The options and the last step that `evinsmos prepare` shares with the converters."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evinsmos_jax.data.prepare.shards import Job
    from evinsmos_jax.data.protocol import Protocol


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder, or one to go on with")
    parser.add_argument(
        "--bins", type=int, default=5, help="time bins for each polarity (default: %(default)s)"
    )
    parser.add_argument(
        "--window-fraction",
        type=float,
        default=1.0,
        metavar="F",
        help="keep the events of this first part of each window (default: %(default)s)",
    )


def write(jobs: "list[Job]", args: argparse.Namespace, protocol: "Protocol") -> None:
    """Prepares the dataset, draws its contact sheet and says what it holds."""
    from evinsmos_jax.data.prepare import report, writer

    index = writer.write_dataset(jobs, args.out, args.bins, args.window_fraction, protocol)
    print(report.summary(index))
    print(f"Check that frames, events and masks line up in {report.write_contact_sheet(args.out)}")
