import json

import numpy as np
import pytest

from data_prep import evuav
from evinsmos_jax import cli
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.models.weights import save_weights
from tests.inference import stand_in

FIELDS = [("x", "i2"), ("y", "i2"), ("t", "f8"), ("p", "i1"), ("label", "i1"), ("name", "i1")]
ROWS = [
    *[(5, 2, t, 1, 1, 3) for t in (0, 1.5, 2.5)],
    (5, 2, 3.5, 0, 0, 0),  # Noise in the drone's own pixel.
    (100, 3, 4.5, 0, 0, 0),
    (50, 200, 5.5, 1, 1, 4),
    (70, 200, 250.5, 1, 0, 0),
]


@pytest.fixture
def raw(tmp_path):
    for split in ("train", "val", "test"):
        (tmp_path / "raw" / split).mkdir(parents=True)
        np.savez(
            tmp_path / "raw" / split / f"{split}_000.npz", ev=np.array(ROWS, FIELDS), evs_norm=np.ones((7, 6))
        )
    return tmp_path / "raw"


@pytest.mark.parametrize(("options", "held_out"), [([], "val/val_000"), (["--eval=test"], "test/test_000")])
def test_sequences_are_cut_into_windows_with_a_mask_for_each_drone(raw, tmp_path, options, held_out):
    evuav.main([f"--raw={raw}", f"--out={tmp_path / 'out'}", *options])
    dataset = Dataset(tmp_path / "out", "eval")
    assert [(place.sequence.name, len(place.frame.areas)) for place in dataset.places] == [
        (held_out, 2),
        (held_out, 0),
    ]
    first = dataset.read(dataset.places[0])
    assert (first.labels[2, 5], first.labels[200, 50], first.grid().sum()) == (3, 4, pytest.approx(6))
    assert len(Dataset(tmp_path / "out", "train")) == 2


def test_event_iou_counts_each_event_by_its_own_label(raw, tmp_path, traces):
    """The model marks all five events of the top rows. Three are a drone's, and it misses a fourth."""
    evuav.main([f"--raw={raw}", f"--out={tmp_path / 'out'}"])
    save_weights(tmp_path / "model", stand_in.weights((0.99, 0.1)))
    cli.main(
        ["evaluate", f"--model={tmp_path / 'model'}", f"--data={tmp_path / 'out'}", f"--out={tmp_path / 'r'}"]
    )
    assert json.loads((tmp_path / "r").read_text())["event_IoU"] == pytest.approx(100 * 3 / 6)
