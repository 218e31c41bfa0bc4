"""npz and HDF5."""

import io
import pathlib
import subprocess
import sys
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest

from evinsmos_jax import InputError, read_events
from evinsmos_jax.recordings.formats import tables
from tests.recordings.writers import assert_same, columns, random_events, write_hdf5

EVENTS = random_events(count=300)
TABLE = np.stack([EVENTS.t_us / 1e6, EVENTS.x, EVENTS.y, EVENTS.p], axis=1)
LAYOUTS = {
    "flat": columns(EVENTS) | {"t": TABLE[:, 0]},
    "prefixed": {f"events_{name}": TABLE[:, [n]] for n, name in enumerate("txyp")},
    "table": {"events": TABLE.astype(np.float32)},
    "by_column": {"events": np.asfortranarray(TABLE)},
    "x_y_t_p": {"events": TABLE[:, [1, 2, 0, 3]].astype(">f8")},
    "fields": {"events": np.rec.fromarrays(list(columns(EVENTS).values()), names="x,y,t_us,polarity")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_array_layouts(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(tables, "CHUNK_EVENTS", 128)
    np.savez_compressed(tmp_path / "a.npz", **LAYOUTS[layout])
    assert_same(read_events(tmp_path / "a.npz"), EVENTS)
    for group in ("/", "davis/left"):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.require_group(group).update(LAYOUTS[layout])
        assert_same(read_events(tmp_path / "a.h5"), EVENTS)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_a_pickle_never_runs(tmp_path):
    payload = np.array([Touches(tmp_path / "ran")])
    np.savez(tmp_path / "a.npz", events=TABLE, meta=payload)
    assert_same(read_events(tmp_path / "a.npz"), EVENTS)
    np.savez(tmp_path / "a.npz", events=payload)
    with pytest.raises(InputError, match=r"events\.npy is a pickle, which could run code"):
        read_events(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()
    np.load(tmp_path / "a.npz", allow_pickle=True)["events"]
    assert (tmp_path / "ran").exists()


def test_an_npz_that_claims_an_absurd_shape_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**13, 4)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("events.npy", header.getvalue() + bytes(16))
    with pytest.raises(InputError, match=r"claims shape \(10000000000000, 4\) but holds 16 bytes"):
        read_events(tmp_path / "a.npz")


@pytest.mark.parametrize("chunks", [None, (1000, 4)])
def test_hdf5_that_claims_an_absurd_shape_is_refused(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (10**13, 4), "f4", chunks=chunks)
    with pytest.raises(InputError, match=r"claims shape \(10000000000000, 4\) but holds less"):
        read_events(tmp_path / "a.h5")


def test_hdf5_is_not_followed_into_other_files(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", data=TABLE, external=str(tmp_path / "other.bin"))
    with pytest.raises(InputError, match="stored in other files"):
        read_events(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"depth": TABLE}, r"it holds \['depth'\]; save the events as arrays x, y, t and p"),
        (columns(EVENTS) | {"p": [1]}, r"'p': \(1,\)}; give x, y, t and p of one length"),
        ({"events": TABLE[:, :3]}, r"\(300, 3\)}; give x, y, t and p of one length, or N x 4"),
    ],
)
def test_arrays_that_are_not_events_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    for name in ("a.npz", "a.h5"):
        with pytest.raises(InputError, match=message):
            read_events(tmp_path / name)


def test_dsec_has_its_offset_applied_and_a_missing_plugin_named(tmp_path):
    events = random_events(start_us=50_000_000_000)
    path = write_hdf5(tmp_path / "a.h5", events, **hdf5plugin.Blosc())
    # In a new process, because a plugin cannot be unloaded.
    code = f"""
import sys
from evinsmos_jax import InputError, read_events
sys.modules["hdf5plugin"] = None
try:
    read_events({str(path)!r})
except InputError as error:
    print(error)
del sys.modules["hdf5plugin"]
print(read_events({str(path)!r}).t_us.sum())
"""
    refusal, total = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "compressed with blosc, which needs hdf5plugin; run `pip install 'evinsmos-jax[blosc]'`" in refusal
    assert int(total) == events.t_us.sum()
