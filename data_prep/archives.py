"""Fetches large archives so that an interruption loses nothing, and unpacks them safely."""

import gzip
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from evinsmos_jax.errors import InputError

_TIMEOUT_S = 60
_CHUNK_BYTES = 1 << 20
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


def bytes_left(targets: dict[str, Path]) -> int | None:
    """How much `download` would fetch for these URLs and their files, or None if the server does not say."""
    total = 0
    try:
        for url, target in targets.items():
            if not target.exists():
                request = urllib.request.Request(url, method="HEAD")
                with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as reply:
                    total += max(int(reply.headers["Content-Length"]) - _size(_partial(target)), 0)
    except (*_NETWORK_ERRORS, TypeError, ValueError):
        return None
    return total


def download(url: str, target: Path) -> None:
    """Goes on from where an earlier call stopped. `target` appears only once it is all there."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(target)
    try:
        _append(url, partial)
    except _NETWORK_ERRORS as error:
        raise InputError(
            f"downloading {url} failed ({error}); run the same command again to go on, or save it as {target}"
        ) from None
    partial.rename(target)


def _append(url: str, partial: Path) -> None:
    """Asks for the bytes that `partial` lacks, and starts again if the server sends them all."""
    start = _size(partial)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        reply = urllib.request.urlopen(request, timeout=_TIMEOUT_S)
    except urllib.error.HTTPError as error:
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing follows, so the earlier call had fetched it all.
        raise
    if reply.status != HTTPStatus.PARTIAL_CONTENT:
        start = 0
    total = None if reply.length is None else start + reply.length
    with (
        reply,
        partial.open("ab" if start else "wb") as file,
        tqdm(desc=url.rpartition("/")[2], initial=start, total=total, unit="B", unit_scale=True) as progress,
    ):
        while chunk := reply.read1(_CHUNK_BYTES):
            progress.update(file.write(chunk))
    if total is not None and _size(partial) < total:
        raise ConnectionError(f"the connection closed after {_size(partial)} of {total} bytes")


def unpack(archive: Path, folder: Path) -> None:
    """Unpacks a .tar.gz into a new folder. A damaged archive is removed, so that it is fetched again."""
    try:
        with gzip.open(archive) as unzipped, tarfile.open(fileobj=unzipped, mode="r|") as members:
            for member in members:
                _extract(members, member, folder)
            while unzipped.read(_CHUNK_BYTES):  # The checksum is at the very end.
                pass
    except InputError as error:
        raise InputError(f"{archive} {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError) as error:
        archive.unlink()
        raise InputError(f"{archive} was damaged ({error}); run the same command to fetch it again") from None


def _extract(members: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Writes plain files and folders alone, since `extractall` has no safety filter before Python 3.11.4.

    With no link ever made, a relative name without `..` cannot lead out of the folder.
    """
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
        raise InputError(
            f"holds {member.name!r}, which is not a plain file or folder inside it; delete it, and get a "
            "copy that you trust"
        )
    if source := members.extractfile(member):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(source, file, _CHUNK_BYTES)
        # A prepared dataset knows its sources by their times, so a second download must give the same.
        os.utime(folder / name, (member.mtime, member.mtime))


def _partial(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
