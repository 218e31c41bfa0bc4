"""Prepares EVIMO (Mitrokhin et al. 2019, CC BY-SA 4.0) from its txt archives."""

import argparse
import functools
import logging
import shutil
from pathlib import Path

from tqdm import tqdm

from data_prep import archives, converter
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.evimo import evimo_sequence

_log = logging.getLogger(f"evinsmos_jax.{__name__}")  # The package's log is the one that commands show.
ARCHIVES = "https://obj.umiacs.umd.edu/evimo1txt"
SCENES = {  # The published protocol leaves out train/basic.
    "train": ("box", "floor", "table", "tabletop", "tabletop-egomotion", "wall"),
    "eval": ("box", "fast", "floor", "table", "tabletop", "wall"),
}


def download_missing(raw: Path) -> None:
    """Fetches and unpacks each scene that `raw` lacks, having said how much that is."""
    missing = {
        f"{ARCHIVES}/{split}_{scene}_txt.tar.gz": raw / split / scene / "txt.tar.gz"
        for split, scenes in SCENES.items()
        for scene in scenes
        if not (raw / split / scene / "txt").exists()
    }
    if not missing:
        return
    _log.info("EVIMO's archives are about 29 GB in all, and %s lacks %d of them", raw, len(missing))
    if (size := archives.bytes_left(missing)) is not None:
        _log.info("Left to download: %s", tqdm.format_sizeof(size, "B"))
    for url, archive in missing.items():
        archives.download(url, archive)
        unpack_scene(archive, archive.with_name("txt"))


def unpack_scene(archive: Path, target: Path) -> None:
    """`target` appears, with its sequences, only once all is there. The archive is then removed."""
    draft = target.with_name(f"{target.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    _log.info("Unpacking %s", archive)
    try:
        archives.unpack(archive, draft)
        meta = next(draft.rglob("seq_*/meta.txt"), None)
        if meta is None:
            raise InputError(f"{archive} holds no seq_*/meta.txt; unpack EVIMO's txt archive as {target}")
        meta.parent.parent.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    archive.unlink()


def find_jobs(args: argparse.Namespace) -> list[Job]:
    if args.download:
        download_missing(args.raw)
    jobs = []
    for split, scenes in SCENES.items():
        for scene in scenes:
            folder = args.raw / split / scene / "txt"
            for sequence in sorted(path for path in folder.glob("seq_*") if path.is_dir()):
                # Scene and sequence names repeat between the splits.
                name = f"{scene}/{sequence.name}" if split == "eval" else f"train/{scene}/{sequence.name}"
                files = [sequence, folder.with_name("npz") / f"{sequence.name}.npz"]
                jobs.append(Job(name, split, functools.partial(evimo_sequence, sequence), files, scene))
    return jobs


def main(argv: list[str] | None = None) -> None:
    parser = converter.make_parser(__doc__)
    parser.add_argument(
        "--download", action="store_true", help="fetch the scenes that --raw lacks (about 29 GB in all)"
    )
    converter.convert(
        parser.parse_args(argv), find_jobs, "evimo", "<split>/<scene>/txt/seq_* (--download fetches them)"
    )


if __name__ == "__main__":
    main()
