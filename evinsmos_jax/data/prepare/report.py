"""What a prepared dataset holds, in words and as a picture."""

import itertools

import cv2
import numpy as np
from etils import epath
from jaxtyping import UInt8

from evinsmos_jax import pictures
from evinsmos_jax.data.protocol import NO_PROTOCOL
from evinsmos_jax.data.records import Dataset, Place, evenly_spaced
from evinsmos_jax.data.schema import CONTEXT, MAX_CLIP, Index, StoredSequence

CONTACT_SHEET = "contact_sheet.png"
_ROWS_PER_SPLIT = 4
_TILE = (260, 346)


def summary(index: Index) -> str:
    """A line for each sequence, with what was kept and skipped, and a line for each split."""
    lines = [f"{sequence.name}: {_kept(sequence, index.labelled_splits())}" for sequence in index.sequences]
    for split in index.labelled_splits():
        areas = [
            frame.areas for sequence in index.sequences for frame in sequence.frames if frame.split == split
        ]
        lines.append(
            f"Split {split}: {len(areas)} frames of {len(index.shards(split))} sequences, "
            f"with up to {max(map(len, areas))} objects each"
        )
    if index.protocol and index.protocol != NO_PROTOCOL:
        lines.append(f"Training and evaluation will follow the protocol of {index.protocol.name}")
    return "\n".join(lines)


def _kept(sequence: StoredSequence, splits: list[str]) -> str:
    if not sequence.frames:
        return "skipped, as it has no mask for a frame with events after it"
    parts = [f"{sequence.count(split)} {split} frames" for split in splits if sequence.count(split)]
    if sequence.count(CONTEXT):
        parts.append(f"{sequence.count(CONTEXT)} unlabelled kept to fill clips")
    if sequence.skipped:
        parts.append(
            f"{sequence.skipped} unlabelled skipped, with no label in the {MAX_CLIP - 1} frames before"
        )
    return ", ".join(parts)


def write_contact_sheet(path: epath.PathLike) -> epath.Path:
    """Rows of frame, events over the frame, mask and any flow, for frames spread over each split."""
    folder = epath.Path(path)
    rows = []
    for split in Index.read(folder).labelled_splits():
        dataset = Dataset(folder, split)
        places = [place for place in dataset.places if place.frame.areas] or dataset.places
        rows += [_tiles(dataset, place) for place in evenly_spaced(places, _ROWS_PER_SPLIT)]
    columns = itertools.zip_longest(*rows, fillvalue=np.zeros((*_TILE, 3), np.uint8))
    sheet = np.hstack([np.vstack(column) for column in columns])
    (folder / CONTACT_SHEET).write_bytes(cv2.imencode(".png", sheet[..., ::-1])[1].tobytes())
    return folder / CONTACT_SHEET


def _tiles(dataset: Dataset, place: Place) -> list[UInt8[np.ndarray, "H W 3"]]:
    record = dataset.read(place)
    events = pictures.event_picture(record.grid())
    under_mask = cv2.addWeighted(record.image, 0.6, events, 0.4, 0)  # Any shift among the three shows here.
    tiles = [record.image, events, pictures.overlay(np.asarray(under_mask), record.labels)]
    if record.flow is not None:
        tiles.append(pictures.flow_picture(record.flow))
    tiles = [_fit(tile) for tile in tiles]
    tiles[0][:18] //= 3
    caption = f"{dataset.split}: {place.sequence.name} #{place.frame.index}"
    cv2.putText(tiles[0], caption, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
    return tiles


def _fit(picture: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "H W 3"]:
    zoom = min(np.divide(_TILE, picture.shape[:2]))
    height, width = (max(int(side * zoom), 1) for side in picture.shape[:2])
    tile = np.zeros((*_TILE, 3), np.uint8)
    tile[:height, :width] = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return tile
