"""HDF5 files with arrays x, y, t and p or one table of events, at the top or in a group.

DSEC, MVSEC and Metavision all write such files.
"""

import collections
import contextlib
import importlib
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.formats.contents import Columns, EventFile, ImageSource
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage
from evinsmos_jax.recordings.time_units import to_microseconds

MAX_CHUNK_BYTES = 1 << 30
"""The largest piece in which an array may be compressed, since a piece is unpacked whole."""

_ECF = 0x8ECF
_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)

_log = logging.getLogger(__name__)


def open_file(path: Path) -> EventFile:
    with _opened(path) as file:
        arrays = _find_events(path, file)
        locations = {name: arrays[name].name for name in tables.find_arrays(arrays)}
        for location in locations.values():
            _check_readable(file[location])
        label_names = tables.find_labels(arrays)
        beside = {name: arrays[name].name for name in label_names if name in arrays}
        offset_us = np.int64(np.asarray(file.get("t_offset", 0)).item())
        group = next(iter(arrays.values())).parent
        size, frames = _size(file), _frames(path, group)
        if (
            "t_offset" in file or "ms_to_idx" in file or group.name == "/CD"
        ):  # DSEC's files, and Metavision's.
            unit: str | None = "us"
        else:
            unit = tables.array_unit(arrays)

    def chunks(from_time: float | None = None) -> Iterator[Columns]:
        with _opened(path) as file:
            stored = {name: file[location] for name, location in locations.items()}
            for chunk in tables.array_chunks(stored, None if from_time is None else from_time - offset_us):
                wide = np.float64 if chunk.t.dtype.kind == "f" else np.int64
                yield chunk._replace(t=chunk.t.astype(wide) + offset_us) if offset_us else chunk

    def labels() -> Iterator[np.ndarray]:
        with _opened(path) as file:
            for location in beside.values():
                _check_readable(file[location])
            yield from tables.label_chunks({name: file[at] for name, at in (locations | beside).items()})

    return EventFile(chunks, unit, size, frames, seek=chunks, labels=labels if label_names else None)


def _size(file: h5py.File) -> tuple[int, int] | None:
    if "height" in file.attrs and "width" in file.attrs:
        height, width = (int(np.asarray(file.attrs[side]).item()) for side in ("height", "width"))
    elif geometry := re.search(r"(\d+)x(\d+)", str(file.attrs.get("geometry", ""))):
        height, width = int(geometry[2]), int(geometry[1])
    else:
        return None
    return check_size("its header", (height, width))


def _frames(path: Path, group: h5py.Group) -> ImageSource | None:
    """The frames that MVSEC keeps beside its events."""
    if "image_raw" not in group or "image_raw_ts" not in group:
        if others := [name for name in {*group, *group.file} if re.match("image|frame|img", name)]:
            _log.warning(
                "%s: %s is not read as frames; save those apart, and give --frames", path, min(others)
            )
        return None
    stored, seconds = group["image_raw"], group["image_raw_ts"]
    for array in (stored, seconds):
        _check_readable(array)
    if (
        stored.ndim not in (3, 4)
        or stored.shape[3:] > (4,)
        or seconds.shape != stored.shape[:1]
        or len(stored) < 2
    ):
        raise InputError(f"it has frames of shape {stored.shape} and times of {seconds.shape}; give one each")
    location, size = stored.name, check_size(stored.name, stored.shape[1:3])
    times_us = to_microseconds(seconds[:], "s").tolist()

    def images(from_us: float = -math.inf) -> Iterator[TimedImage]:
        with _opened(path) as file:
            yield from (
                TimedImage(n, t_us, file[location][n]) for n, t_us in enumerate(times_us) if t_us >= from_us
            )

    return ImageSource(size, images, len(times_us), (times_us[0], times_us[-1]), seek=images)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    # One cached piece for each array, of any size: none is unpacked twice, and the cache does not fill up.
    with (
        refusing(path, "HDF5", *_ERRORS),
        h5py.File(path, "r", rdcc_nbytes=MAX_CHUNK_BYTES, rdcc_nslots=1) as file,
    ):
        yield file


def _find_events(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    """The arrays of the first group that holds events, or else those at the top."""
    groups: dict[str, dict[str, h5py.Dataset]] = collections.defaultdict(dict)

    def note(location: str) -> None:
        group, _, name = location.rpartition("/")
        is_wanted = tables.event_names([name]) or tables.role(name) or tables.is_label_name(name)
        if is_wanted and isinstance(file[location], h5py.Dataset):
            groups[group][name] = file[location]

    file.visit(note)
    found = sorted(
        name for name, arrays in groups.items() if tables.event_names(arrays) and name != "EXT_TRIGGER"
    )
    if not found:
        raise InputError(f"it holds {sorted(file)[:8]}; save the events as arrays x, y, t and p")
    if len(found) > 1:
        _log.warning("%s has events in %d groups; only /%s is used", path, len(found), found[0])
    return groups[found[0]]


def _check_readable(array: h5py.Dataset) -> None:
    if array.external or array.is_virtual:
        raise InputError(f"{array.name} is stored in other files, which are not followed; copy it into one")
    if array.chunks:
        if math.prod(array.chunks) * array.dtype.itemsize > MAX_CHUNK_BYTES:
            raise InputError(
                f"{array.name} is stored in pieces of over 1 GiB; run h5repack with smaller chunks"
            )
        needed = math.prod(-(-side // piece) for side, piece in zip(array.shape, array.chunks, strict=True))
        whole = array.id.get_num_chunks() >= needed
    else:
        whole = array.id.get_storage_size() >= array.nbytes
    if not whole:
        raise InputError(f"{array.name} claims shape {array.shape} but holds less; write it again")
    settings = array.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            _load_plugin(f"{array.name} is compressed with {name.decode('latin-1')[:20] or code}", code)


def _load_plugin(problem: str, code: int) -> None:
    if code == _ECF:
        raise InputError(
            "its events are compressed with Prophesee's ECF; set HDF5_PLUGIN_PATH to the folder of "
            "Metavision's plugin, or give the RAW file"
        )
    try:
        importlib.import_module("hdf5plugin")
    except ImportError:
        raise InputError(
            f"{problem}, which needs hdf5plugin; run `pip install 'evinsmos-jax[blosc]'`"
        ) from None
    if not h5py.h5z.filter_avail(code):
        raise InputError(f"{problem}, which hdf5plugin lacks; set HDF5_PLUGIN_PATH to its maker's plugin")
