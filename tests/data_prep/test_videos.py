"""The two converters that simulate their events."""

import json

import numpy as np
import pytest

from data_prep import cdnet, davis
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.labels import IGNORED
from tests.data_prep.stored import counts, read_split, save

SIZE = (32, 48)


def picture(number):
    """Uniform, and twice as bright every other frame: ln 2 / 0.15 makes four events in each pixel."""
    return np.full((*SIZE, 3), 200 if number % 2 else 100, np.uint8)


def test_cdnet_round_trips(tmp_path):
    video = tmp_path / "raw/baseline/highway"
    shades, true = np.zeros((2, *SIZE), np.uint8)
    for where, shade, label in [
        (np.s_[2:8, 2:8], 255, 1),
        (np.s_[2:8, 12:14], 255, 1),  # A close fragment.
        (np.s_[20:24, 30:40], 255, 2),
        (np.s_[10:12, :9], 50, 0),
        (np.s_[14], 170, IGNORED),
        (np.s_[:, 44:], 85, IGNORED),
    ]:
        shades[where], true[where] = shade, label
    for number in (694, 695, 696, 697, 698, 699, 700, 701, 703, 704):
        save(video / f"input/in{number:06d}.jpg", picture(number))
        if number != 697:
            save(
                video / f"groundtruth/gt{number:06d}.png",
                np.full_like(shades, 85) if number == 699 else shades,
            )
    (video / "temporalROI.txt").write_text("696 703\r\n")
    cdnet.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])

    (train,) = read_split(tmp_path / "out", "train").items()
    assert train[0] == ("baseline/highway", 698)
    np.testing.assert_array_equal(train[1].labels, true)
    assert (counts(train[1]) == (4, 0)).all()
    places = Dataset(tmp_path / "out", "eval").places
    assert [(p.sequence.category, p.frame.index) for p in places] == [
        ("baseline", n) for n in (696, 700, 703)
    ]


def test_cdnet_names_a_bad_range(tmp_path, capsys):
    (tmp_path / "raw/a/b").mkdir(parents=True)
    (tmp_path / "raw/a/b/temporalROI.txt").write_text("470")
    with pytest.raises(SystemExit):
        cdnet.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}"])
    assert "temporalROI.txt holds '470'; give two frame numbers" in capsys.readouterr().err


def test_cdnet_lists_training_frames_for_all_53_videos():
    listed = json.loads(cdnet.TRAIN_FRAMES.read_bytes())
    assert len(listed) == 53
    assert {len(frames) for frames in listed.values()} == {50}


@pytest.mark.parametrize("year", [2016, 2017])
def test_davis_round_trips(tmp_path, year):
    raw = tmp_path / "raw"
    true = np.zeros(SIZE, np.uint8)
    true[4:9, 5:20] = 1
    if year == 2017:
        true[20:25, 5:9], true[0] = 2, IGNORED
    lists = raw / "ImageSets" / {2016: "480p", 2017: "2017"}[year]
    lists.mkdir(parents=True)
    for split, name in (("train", "bear"), ("val", "goat")):
        lines = []
        for number in (0, 1, 2, 4, 5):
            files = f"/JPEGImages/480p/{name}/{number:05d}.jpg", f"/Annotations/480p/{name}/{number:05d}.png"
            save(raw / files[0][1:], picture(number))
            save(raw / files[1][1:], true if year == 2017 else true * 255, indexed=year == 2017)
            lines.append(" ".join(files) + " \n")
        (lists / f"{split}.txt").write_text("".join(lines) if year == 2016 else f"{name}\n")
    davis.main([f"--raw={raw}", f"--out={tmp_path / 'out'}"])

    assert Dataset(tmp_path / "out", "eval").protocol.reports_j == (year == 2016)
    for split, name in (("train", "bear"), ("eval", "goat")):
        records = read_split(tmp_path / "out", split)
        assert list(records) == [(name, 0), (name, 1), (name, 4)]
        np.testing.assert_array_equal(records[name, 4].labels, true)
        assert (counts(records[name, 4]) == (4, 0)).all()
        assert not counts(records[name, 1])[..., 0].any() and counts(records[name, 1])[..., 1].all()
