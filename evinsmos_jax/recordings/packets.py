"""Opens an event file of any format, and checks its events packet by packet."""

import importlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.event_times import settle_unit
from evinsmos_jax.recordings.folders import files_in
from evinsmos_jax.recordings.formats.contents import Columns, EventFile
from evinsmos_jax.recordings.options import TIME_UNITS_NS, ReadOptions
from evinsmos_jax.recordings.refusals import format_size, refusing
from evinsmos_jax.recordings.time_units import to_microseconds
from evinsmos_jax.recordings.windows import MAX_DISORDER_US

EVENT_FORMATS = {
    ".aedat4": "aedat",
    ".raw": "prophesee",
    ".dat": "prophesee",
    ".bag": "ros",
    ".mcap": "ros",
    ".db3": "ros",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".npz": "numpy_files",
    ".npy": "numpy_files",
    ".txt": "text",
    ".csv": "text",
    ".tsv": "text",
}
"""The module in `formats` for each suffix. Each is imported only when a file needs it."""
_MIN_PACKET_EVENTS = 10_000
_MIN_EVENTS_TO_JUDGE = 200
_SENSORS = [(128, 128), (180, 240), (240, 304), (240, 320), (320, 320), (260, 346), (480, 640), (720, 1280)]


def event_format(path: Path) -> str | None:
    """The module in `formats` that reads this file, or this folder if its files hold one stream together."""
    if not path.is_dir():
        return EVENT_FORMATS.get(path.suffix.lower())
    if (path / "metadata.yaml").is_file() and files_in(path, (".mcap", ".db3", ".zstd")):
        return "ros"
    return "numpy_files" if (path / "dataset_events_t.npy").is_file() else None


def open_event_file(path: Path) -> EventFile:
    """Reads the header of a file in any supported format."""
    kind = event_format(path)
    if not path.is_file() and not (kind and path.is_dir()):
        raise InputError(f"{path} is not a file; give the path of an event file")
    if kind is None:
        raise InputError(f"{path} is not a known kind of event file; give one of {', '.join(EVENT_FORMATS)}")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty; record or copy it again")
    module = importlib.import_module(f"{__package__}.formats.{kind}")
    with refusing(path):
        return module.open_file(path)


def event_packets(
    path: Path,
    file: EventFile,
    time_unit: str | None = None,
    *,
    size: tuple[int, int] | None = None,
    frames_us: tuple[int, int] | None = None,
    any_order: bool = False,
    from_us: int | None = None,
    labelled: bool = False,
) -> Iterator[Events]:
    """The checked events of an opened file. The frames' size and times fill in what it leaves out.

    Given `from_us`, a format that can seek leaves out most of what comes before. With `labelled`, the
    events have the file's labels, if it holds any.
    """
    time_unit = ReadOptions(time_unit=time_unit).time_unit
    size = size or file.size
    latest_us = None
    with refusing(path):
        unit = settle_unit(file, time_unit, frames_us)
        chunks, labels = file.chunks(), None
        if labelled and file.labels:
            labels = file.labels()
        elif from_us is not None and file.seek:
            chunks = file.seek((from_us - 2 * MAX_DISORDER_US) * 1000 / TIME_UNITS_NS[unit])
        for chunk in chunks if labels else _gathered(chunks):
            t_us = to_microseconds(chunk.t, unit)
            if not any_order:
                latest_us = _check_clock(t_us, t_us[0] if latest_us is None else latest_us)
            if size and chunk.x.dtype.kind in "if" and chunk.y.dtype.kind in "if":
                _check_not_negative(chunk.x, chunk.y, size)
            events = Events(
                x=chunk.x, y=chunk.y, t_us=t_us, p=chunk.p, label=next(labels) if labels else None
            )
            if size:
                events.check_inside(size)
            yield events


def seen_range(file: EventFile) -> str:
    """The coordinates of a file's first events, in words, as a hint of its sensor's size."""
    chunks = list(itertools.islice(_gathered(file.chunks()), 16))
    if not chunks:
        return "it has no events"
    _, x, y, _ = map(np.concatenate, zip(*chunks, strict=True))
    return f"its first {len(x)} events have y from {y.min()} to {y.max()} and x from {x.min()} to {x.max()}"


def check_events_fill(file: EventFile, size: tuple[int, int]) -> None:
    """Refuses frames of this size if the events fill one corner of them, as a smaller sensor's would."""
    rows, columns, count = np.zeros(size[0], bool), np.zeros(size[1], bool), 0
    for chunk in _gathered(file.chunks()):
        for seen, values in ((rows, chunk.y), (columns, chunk.x)):
            if values.dtype.kind not in "iuf" or not 0 <= values.min() <= values.max() < 0.97 * len(seen) - 1:
                return  # They reach the frames' edge, or are about to be refused.
            seen[values.astype(np.intp)] = True
        count += len(chunk.t)
    spans = [np.trim_zeros(seen, "b") for seen in (rows, columns)]
    if count < _MIN_EVENTS_TO_JUDGE or any(span.mean() <= 0.9 for span in spans):
        return
    filled = np.array(list(map(len, spans)))
    has_frames_shape = abs(filled[0] * size[1] / (filled[1] * size[0]) - 1) < 0.05
    if has_frames_shape or np.abs(np.subtract(_SENSORS, filled)).max(axis=1).min() <= 2:
        raise InputError(
            f"its events fill only the top left {filled[0]}x{filled[1]} (HxW) of frames of "
            f"{format_size(size)}; give frames that match the events pixel for pixel, or "
            f"--size={format_size(size)} if these do"
        )


def _gathered(chunks: Iterator[Columns]) -> Iterator[Columns]:
    """The same events with no chunk empty and few small: a camera may write a thousand packets a second."""
    parts: list[Columns] = []
    count = 0
    for chunk in itertools.chain(chunks, [None]):
        if chunk is not None and len(chunk.t):
            parts.append(chunk)
            count += len(chunk.t)
        if count >= _MIN_PACKET_EVENTS or (parts and chunk is None):
            yield parts[0] if len(parts) == 1 else Columns(*map(np.concatenate, zip(*parts, strict=True)))
            parts, count = [], 0


def _check_clock(t_us: np.ndarray, latest_us: int) -> int:
    """The latest time so far, unless `t_us` jumps back by more than a stream allows."""
    newest = max(int(t_us.max()), latest_us)
    if newest - t_us.min() > MAX_DISORDER_US:
        latest = np.maximum(np.maximum.accumulate(t_us), latest_us)
        if len(jumps := np.flatnonzero(latest - t_us > MAX_DISORDER_US)):
            raise InputError(
                f"time jumps back from {latest[jumps[0]] / 1e6:.6f} to {t_us[jumps[0]] / 1e6:.6f} s, which "
                "is a clock reset; split the recording there, or sort its events"
            )
    return newest


def _check_not_negative(x: np.ndarray, y: np.ndarray, size: tuple[int, int]) -> None:
    """`Events` refuses these too, but cannot name the sensor's size."""
    for name, least in (("x", x.min()), ("y", y.min())):
        if not least >= 0:
            raise InputError(
                f"an event has {name} = {least}, outside a sensor {size[1]} wide and {size[0]} high; "
                "drop or correct such events"
            )
