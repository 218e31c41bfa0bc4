"""Prepares EV-UAV (Chen et al., 2025): real events of tiny drones, each with a label, and no frames."""

import argparse
import functools

from data_prep import converter
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.sources import ReadOptions, has_event_labels, open_recording

WINDOW_MS = 200.0
"""A drone makes too few events in less."""
_SIZE = (260, 346)


def find_jobs(args: argparse.Namespace) -> list[Job]:
    options = ReadOptions(size=_SIZE, time_unit="ms", window_ms=args.window_ms)
    jobs = []
    for folder, split in (("train", "train"), (args.eval, "eval")):
        for path in sorted((args.raw / folder).glob("[!.]*.npz")):
            if not has_event_labels(path):
                raise InputError(f"{path} has no `label` for its events; download the dataset again")
            opener = functools.partial(open_recording, path, options)
            jobs.append(Job(f"{folder}/{path.stem}", split, opener, [path], settings=repr(options)))
    return jobs


def main(argv: list[str] | None = None) -> None:
    parser = converter.make_parser(__doc__)
    add = parser.add_argument
    add("--eval", choices=("val", "test"), default="val", help="the eval split (default: %(default)s)")
    add("--window-ms", type=float, default=WINDOW_MS, metavar="MS", help="default: %(default)g")
    converter.convert(parser.parse_args(argv), find_jobs, "evuav", "train/*.npz or val/*.npz")


if __name__ == "__main__":
    main()
