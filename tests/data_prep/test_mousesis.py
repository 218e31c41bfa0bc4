import json

import h5py
import numpy as np
import pytest

from data_prep import mousesis
from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.data.records import Dataset
from tests.data.made_up import SIZE, image
from tests.data_prep.stored import count_events, counts, read_split

TIMES_US = [1000.0, 2000.0, 3000.0, 4000.0]
TRUE = np.zeros(SIZE, np.uint8)
TRUE[4:8, 8:12], TRUE[:3, 0] = 1, 2
# Column 8, row 4 is pixel 8 * 24 + 4 = 196 from 0. A start of 0 is clamped, and loses a pixel.
RUNS = ["197 4 221 4 245 4 269 4", "0 4"]


def write_video(path, img2event=(0, 3, 4, 5), image_times=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["images"] = np.stack([image(index) for index in range(4)])
        if image_times:
            file["img_ts"] = TIMES_US
        file["x"], file["y"] = [0.0, 5.0, 40.0, 39.0, 6.0, 7.0], [0.0, 9.0, 3.0, 23.0, 2.0, 2.0]
        file["t"] = np.array([999, 1000, 1500, 1999, 2000, 3500], np.uint32)
        file["p"] = np.array([1, 1, 1, 0, 1, 0], np.uint8)
        file["img2event"] = img2event


def tracks(video):
    first, second = ({"size": SIZE, "counts": runs} for runs in RUNS)
    masks = [[first, first, None, first], [second, {"counts": None}, None, None]]
    return [{"video_id": video, "segmentations": track} for track in masks]


FLAT = {"readme": ("seq_0{}.hdf5", "annotations.json"), "code": ("seq0{}.h5", "annotation.json")}
"""The 2024 release's two namings."""


def write_raw(raw, flat):
    if flat:
        video, annotations = FLAT[flat]
        for number in (1, 2, 3):
            write_video(raw / "top" / video.format(number), image_times=flat == "readme")
        (raw / annotations).write_text(json.dumps({"annotations": tracks("01") + tracks("02")}))
        (raw / "dataset_info.csv").write_text("sample_id,split\n01,train\n02,val\n03,test\n")
    else:
        for split, video in (("train", "01"), ("val", "02")):
            write_video(raw / f"top/{split}/seq{video}.h5")
            (raw / f"{split}_annotations.json").write_text(json.dumps({"annotations": tracks(video)}))


@pytest.mark.parametrize("flat", [False, *FLAT])
def test_every_layout_round_trips(tmp_path, capsys, flat):
    write_raw(tmp_path / "raw", flat)
    mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert "dropped 1 events that lie outside the frame" in capsys.readouterr().err
    assert {name[-2:] for name, _ in read_split(tmp_path / "out", "train")} == {"01"}
    first, second, third = read_split(tmp_path / "out", "eval").values()
    np.testing.assert_array_equal([first.labels, second.labels, third.labels], [TRUE, TRUE == 1, 0 * TRUE])
    np.testing.assert_array_equal(counts(first), count_events(SIZE, [0, 5], [0, 9], [True, True]))
    np.testing.assert_array_equal(counts(second), count_events(SIZE, [39], [23], [False]))
    assert Dataset(tmp_path / "out", "eval").protocol == Protocol("mousesis", 50, 400, 400)
    np.testing.assert_array_equal([third.image, third.next_image], [image(2), image(3)])


def test_quarter_size_shrinks_everything_alike(tmp_path):
    write_raw(tmp_path / "raw", flat=False)
    mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}", "--quarter-size"])
    record = read_split(tmp_path / "out", "eval")["seq02", 0]
    assert np.argwhere(record.labels).tolist() == [[1, 2]]
    np.testing.assert_array_equal(counts(record), count_events((6, 10), [0, 1], [0, 2], [True, True]))
    assert Dataset(tmp_path / "out", "eval").protocol == Protocol("mousesis_quarter", 50, 25, 25)
    np.testing.assert_allclose(record.image, image(0).reshape(6, 4, 10, 4, 3).mean((1, 3)), atol=0.51)


def test_images_before_all_events_or_with_none_between_them_are_kept(tmp_path):
    write_raw(tmp_path / "raw", flat=False)
    write_video(tmp_path / "raw/top/val/seq02.h5", img2event=(-1, 2, 2, 6))
    mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert [counts(record).sum() for record in read_split(tmp_path / "out", "eval").values()] == [2, 0, 3]


@pytest.mark.parametrize("img2event", [(0, 4, 3, 5), (0, 3, 4, 7)])
def test_cuts_that_do_not_fit_the_events_are_refused(tmp_path, capsys, img2event):
    write_raw(tmp_path / "raw", flat=False)
    write_video(tmp_path / "raw/top/val/seq02.h5", img2event)
    with pytest.raises(SystemExit):
        mousesis.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert "seq02.h5: img2event must rise and stay within the 6 events" in capsys.readouterr().err
