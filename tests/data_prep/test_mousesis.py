import json

import h5py
import numpy as np
import pytest

from data_prep import mousesis
from tests.data.made_up import SIZE, image
from tests.data_prep.stored import count_events, counts, read_split

TIMES_US = [1000.0, 2000.0, 3000.0, 4000.0]
TRUE = np.zeros(SIZE, np.uint8)
TRUE[4:8, 8:12], TRUE[:3, 0] = 1, 2
# Column 8, row 4 is pixel 8 * 24 + 4 = 196 from 0. A start of 0 is clamped, and loses a pixel.
RUNS = ["197 4 221 4 245 4 269 4", "0 4"]


def write_video(path, shift_us=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["images"] = np.stack([image(index) for index in range(4)])
        file["img_ts"] = np.array(TIMES_US) + shift_us
        file["x"], file["y"] = [0.0, 5.0, 40.0, 39.0, 6.0, 7.0], [0.0, 9.0, 3.0, 23.0, 2.0, 2.0]
        file["t"] = np.array([999, 1000, 1500, 1999, 2000, 3500], np.uint32)
        file["p"] = np.array([1, 1, 1, 0, 1, 0], np.uint8)
        file["img2event"] = [0, 3, 4, 5]


def tracks(video):
    first, second = ({"size": SIZE, "counts": runs} for runs in RUNS)
    masks = [[first, first, None, first], [second, {"counts": None}, None, None]]
    return [{"video_id": video, "segmentations": track} for track in masks]


def write_raw(raw, flat):
    if flat:
        for number in (1, 2, 3):
            write_video(raw / f"top/seq_0{number}.hdf5")
        (raw / "annotations.json").write_text(json.dumps({"annotations": tracks("01") + tracks("02")}))
        (raw / "dataset_info.csv").write_text("sample_id,split\n01,train\n02,val\n03,test\n")
    else:
        for split, video in (("train", "01"), ("val", "02")):
            write_video(raw / f"top/{split}/seq{video}.h5")
            (raw / f"{split}_annotations.json").write_text(json.dumps({"annotations": tracks(video)}))


@pytest.mark.parametrize("flat", [False, True])
def test_both_layouts_round_trip(tmp_path, capsys, flat):
    write_raw(tmp_path / "raw", flat)
    mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert "dropped 1 events that lie outside the frame" in capsys.readouterr().err
    assert {name[-2:] for name, _ in read_split(tmp_path / "out", "train")} == {"01"}
    first, second, third = read_split(tmp_path / "out", "eval").values()
    np.testing.assert_array_equal([first.labels, second.labels, third.labels], [TRUE, TRUE == 1, 0 * TRUE])
    np.testing.assert_array_equal(counts(first), count_events(SIZE, [5, 39], [9, 23], [True, False]))
    np.testing.assert_array_equal(counts(second), count_events(SIZE, [6], [2], [True]))
    np.testing.assert_array_equal([third.image, third.next_image], [image(2), image(3)])


def test_quarter_size_shrinks_everything_alike(tmp_path):
    write_raw(tmp_path / "raw", flat=False)
    mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}", "--quarter-size"])
    record = read_split(tmp_path / "out", "eval")["seq02", 0]
    assert np.argwhere(record.labels).tolist() == [[1, 2]]
    np.testing.assert_array_equal(counts(record), count_events((6, 10), [1, 9], [2, 5], [True, False]))
    np.testing.assert_allclose(record.image, image(0).reshape(6, 4, 10, 4, 3).mean((1, 3)), atol=0.51)


def test_frames_on_another_clock_are_refused(tmp_path, capsys):
    write_raw(tmp_path / "raw", flat=False)
    write_video(tmp_path / "raw/top/val/seq02.h5", shift_us=9000)
    with pytest.raises(SystemExit):
        mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert "seq02.h5: events span (999, 3500) us but frames (10000, 13000)" in capsys.readouterr().err
