"""Prepares EVIMO (Mitrokhin et al. 2019, CC BY-SA 4.0) from its txt archives."""

import argparse
import functools
import gzip
import http.client
import shutil
import tarfile
import urllib.request
import zlib
from pathlib import Path

from tqdm import tqdm

from data_prep import converter
from evinsmos_jax.data.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.evimo import evimo_sequence

ARCHIVES = "https://obj.umiacs.umd.edu/evimo1txt"
SCENES = {  # The published protocol leaves out train/basic.
    "train": ("box", "floor", "table", "tabletop", "tabletop-egomotion", "wall"),
    "eval": ("box", "fast", "floor", "table", "tabletop", "wall"),
}


def download(url: str, target: Path) -> None:
    """Unpacks an archive as it arrives. `target` appears, with its sequences, only once all is there."""
    draft = target.with_name(f"{target.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with (
            urllib.request.urlopen(url, timeout=60) as response,
            tqdm.wrapattr(response, "read", response.length, desc=url.rpartition("/")[2]) as counted,
            gzip.GzipFile(fileobj=counted) as unzipped,
            tarfile.open(fileobj=unzipped, mode="r|") as archive,
        ):
            archive.extractall(draft, filter="data")
            unzipped.read()  # The checksum is at the very end.
    except (OSError, EOFError, zlib.error, tarfile.TarError, http.client.HTTPException) as error:
        raise InputError(f"downloading {url} failed ({error}); run again, or unpack it as {target}") from None
    meta = next(draft.rglob("seq_*/meta.txt"), None)
    if meta is None:
        raise InputError(f"{url} holds no seq_*/meta.txt; unpack EVIMO's txt archive as {target}")
    meta.parent.parent.rename(target)
    shutil.rmtree(draft, ignore_errors=True)


def find_jobs(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for split, scenes in SCENES.items():
        for scene in scenes:
            folder = args.raw / split / scene / "txt"
            if args.download and not folder.exists():
                download(f"{ARCHIVES}/{split}_{scene}_txt.tar.gz", folder)
            for sequence in sorted(path for path in folder.glob("seq_*") if path.is_dir()):
                # Scene and sequence names repeat between the splits.
                name = f"{scene}/{sequence.name}" if split == "eval" else f"train/{scene}/{sequence.name}"
                files = [sequence, folder.with_name("npz") / f"{sequence.name}.npz"]
                jobs.append(Job(name, split, functools.partial(evimo_sequence, sequence), files, scene))
    return jobs


def main(argv: list[str] | None = None) -> None:
    parser = converter.make_parser(__doc__)
    parser.add_argument("--download", action="store_true", help="fetch the scenes that --raw lacks")
    converter.convert(
        parser.parse_args(argv), find_jobs, "evimo", "<split>/<scene>/txt/seq_* (--download fetches them)"
    )


if __name__ == "__main__":
    main()
