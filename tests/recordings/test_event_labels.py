import h5py
import numpy as np
import pytest

from evinsmos_jax import Events, InputError
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.event_labels import event_mask
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.sources import ReadOptions, open_recording

SIZE = (20, 30)
COLUMNS = {
    "x": np.array([3, 25, 4, 15, 9]),
    "y": np.array([3, 15, 3, 9, 9]),
    "t_us": np.array([0, 20, 10, 30_000, 30_001]),  # Not in order, so labels must be sorted with the rest.
    "p": np.array([1, 0, 1, 1, 0]),
}


def save(folder, kind, **labels):
    columns = COLUMNS | {name: np.array(values) for name, values in labels.items()}
    table = np.rec.fromarrays(columns.values(), names=list(columns))
    path = folder / f"events.{kind.split()[0]}"
    if kind == "npz":
        np.savez(path, **columns)
    elif kind == "npz table":
        np.savez(path, ev=table)
    elif kind == "npy":
        np.save(path, table)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.update({f"events/{name}": column for name, column in columns.items()})
    else:
        path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *table.tolist()]))
    return path


def frames(path, **options):
    return list(open_recording(path, ReadOptions(size=SIZE, **options)).frames())


@pytest.mark.parametrize("kind", ["npz", "npz table", "npy", "h5", "csv"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"label": [7, -1, 7, 0, 2]}, [7, 7, 0, 0, 2]),
        ({"Label": [True, False, True, False, True]}, [1, 1, 0, 0, 1]),
        ({"track_id": [7, 0, 7, 0, 2]}, [7, 7, 0, 0, 2]),
        ({"label": [1, 0, 1, 0, 1], "name": [7, 5, 7, 0, 0]}, [7, 7, 0, 0, 1]),
    ],
)
def test_each_event_keeps_its_label_and_its_pixel_takes_it(tmp_path, monkeypatch, kind, labels, expected):
    monkeypatch.setattr(tables, "CHUNK_EVENTS", 3)
    found = frames(save(tmp_path, kind, **labels))
    assert np.concatenate([frame.events.label for frame in found]).tolist() == expected
    assert np.concatenate([f.labels[f.events.y, f.events.x] for f in found]).tolist() == expected


@pytest.mark.parametrize("labels", [{}, {"name": [1, 1, 1, 1, 1]}, {"label": [3]}])
def test_other_arrays_are_no_labels(tmp_path, labels):
    np.savez(tmp_path / "events.npz", **COLUMNS, **labels)
    assert [frame.labels for frame in frames(tmp_path / "events.npz")] == [None, None]


@pytest.mark.parametrize(
    ("values", "message"),
    [([0.5, 0, 0, 0, 0], "has the label 0.5"), (list("abcde"), "labels are not numbers")],
)
def test_bad_labels_are_refused_only_if_they_are_wanted(tmp_path, values, message):
    path = save(tmp_path, "npz", label=values)
    with pytest.raises(InputError, match=message):
        frames(path)
    assert len(frames(path, labels=False)) == 2


def test_a_mask_fills_small_gaps_ignores_a_silent_inside_and_goes_by_most_events():
    ring = np.zeros(SIZE, bool)
    ring[2:15, 2:15], ring[3:14, 3:14], ring[2, 8] = True, False, False
    y, x = np.nonzero(ring)
    x, y, label = np.r_[x, 25, 25, 25, 15], np.r_[y, 5, 5, 5, 8], np.r_[np.full(len(x), 255), 2, 0, 0, 0]
    mask = event_mask(Events(x, y, np.zeros(len(x)), np.ones(len(x)), label), SIZE)
    assert (mask[ring] == 1).all() and mask[2, 8] == mask[1, 5] == 1
    assert (mask[6:11, 6:11] == IGNORED).all()
    assert mask[5, 25] == mask[8, 15] == mask[18, 8] == 0
