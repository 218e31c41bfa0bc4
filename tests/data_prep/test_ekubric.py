import json

import cv2
import h5py
import numpy as np
import pytest

from data_prep import ekubric
from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.data.records import Dataset
from tests.data.made_up import SIZE, image
from tests.data_prep.stored import read_split, save

IDS = np.zeros(SIZE, np.uint8)
IDS[:4, :4], IDS[6:9, 6:9], IDS[12:20, 20:30] = 1, 2, 3


def write_scene(raw, name, folder="events_i50_c0.15", prefix=""):
    """Object 1 is still, 2 comes to rest after frame 0, and 3 spins. Frame 2 has no events file."""
    still, fast = [[0, 0, 0.01]] * 5, [[0, 3, 0]] * 5
    motions = [(still, still), (fast[:1] + still[1:], still), (still, fast)]
    instances = [{"velocities": v, "angular_velocities": w, "is_dynamic": True} for v, w in motions]
    for kind in ("metadata", "forward_flow", folder):
        (raw / kind / name).mkdir(parents=True)
    (raw / "metadata" / name / "metadata.json").write_text(json.dumps({"instances": instances}))
    flow = np.full((*SIZE, 3), (1, 32768 - 96, 32768 + 160), np.uint16)  # Blue, green, red.
    flow[0, 0, 0] = 0
    for index in range(5):
        save(
            raw / "rgba" / name / f"{index:05d}.png", np.dstack([image(index), np.full(SIZE, 255, np.uint8)])
        )
        save(raw / "segmentation" / name / f"{index:05d}.png", IDS, indexed=True)
        cv2.imwrite(str(raw / "forward_flow" / name / f"{index:05d}.png"), flow)
        if index in (0, 1, 3):
            t = np.array([0, 2, 8]) + 10**15 if prefix else np.array([0.5, 0.502, 0.508])
            columns = {"x": [1, 2, 39], "y": [5, 6, 23], "t": t, "p": [1, 0 if prefix else -1, 1]}
            with h5py.File(raw / folder / name / f"{index:05d}_event.hdf5", "w") as file:
                file.update({prefix + key: values for key, values in columns.items()})


def convert(tmp_path, *options):
    ekubric.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}", *options])
    return [read_split(tmp_path / "out", split) for split in ("train", "eval")]


@pytest.mark.parametrize("layout", [("events_i50_c0.15", ""), ("events", "events_")])
def test_the_raw_download_round_trips(tmp_path, layout):
    for name in "abcdef":
        write_scene(tmp_path / "raw", name, *layout)
    train, held_out = convert(tmp_path)
    assert {name for name, _ in train} == set("bcde")
    assert list(held_out) == [(name, index) for name in "af" for index in (0, 1, 3)]

    grid = np.zeros((*SIZE, 10))
    grid[5, 1, 0] = grid[6, 2, 5 + 1] = grid[23, 39, 4] = 1
    flow = np.full((*SIZE, 2), (2.5, -1.5))
    flow[0, 0] = np.nan
    for (_, index), record in held_out.items():
        np.testing.assert_allclose(record.grid(), grid, atol=1e-5)
        np.testing.assert_array_equal(record.flow, flow)
        np.testing.assert_array_equal(record.image, image(index))
        np.testing.assert_array_equal(record.labels, IDS * ((3 if index else 2) <= IDS))
    np.testing.assert_array_equal(held_out["a", 1].next_image, image(2))


def test_published_labels_and_splits_win_and_thresholds_apply_to_the_rest(tmp_path):
    raw = tmp_path / "raw"
    for name in "abc":
        write_scene(raw, name)
    save(raw / "moving_segmentation/a/00000.png", IDS * (IDS == 1), indexed=True)
    (raw / "train_seqs.txt").write_text("a\n")
    (raw / "val_seqs.txt").write_text("c\n")
    train, held_out = convert(tmp_path, "--min-spin=4")
    assert list(train) == [("a", 0)]
    np.testing.assert_array_equal(train["a", 0].labels, IDS == 1)
    np.testing.assert_array_equal(held_out["c", 0].labels, IDS * (IDS == 2))


def test_frames_marked_invalid_are_in_no_split_and_no_clip(tmp_path):
    raw = tmp_path / "raw"
    for name, flags in (("a", "1 1 1 0"), ("b", "True False True True")):
        write_scene(raw, name)
        for index in range(5):
            save(raw / f"moving_segmentation/{name}/{index:05d}.png", IDS, indexed=True)
        lines = [f"{index:05d}.png {flag}\r\n" for index, flag in enumerate(flags.split())]
        (raw / "moving_segmentation" / name / "valid.txt").write_text("".join(lines))
    train, held_out = convert(tmp_path)
    assert (list(held_out), list(train)) == ([("a", 0), ("a", 1)], [("b", 0), ("b", 3)])
    np.testing.assert_array_equal(train["b", 0].next_image, image(1))
    dataset = Dataset(tmp_path / "out", "train")
    assert [member.frame.index for member in dataset.places[0].clip(2)] == [0, 0]
    assert dataset.protocol == Protocol("ekubric", min_object_pixels=1000)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("events_i50_c0.15/a/00001_event.hdf5", "", "00001_event.hdf5 cannot be read as EKubric's events"),
        ("moving_segmentation/a/valid.txt", "00000.png yes", "valid.txt has the line '00000.png yes'; give"),
        ("metadata/a/metadata.json", "{}", "metadata.json cannot be read as EKubric's metadata"),
        ("metadata/a/metadata.json", '{"instances": []}', "has instance 3, which metadata.json lacks"),
    ],
)
def test_a_bad_file_is_named(tmp_path, capsys, file, content, message):
    write_scene(tmp_path / "raw", "a")
    (tmp_path / "raw" / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "raw" / file).write_text(content)
    with pytest.raises(SystemExit):
        convert(tmp_path)
    assert message in capsys.readouterr().err
