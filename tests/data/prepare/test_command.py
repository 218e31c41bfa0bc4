import argparse

import cv2
import numpy as np
import pytest

from evinsmos_jax.cli import dataset_options, prepare
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import BINS, voxelize
from evinsmos_jax.recordings.sources import open_recording
from tests.data.made_up import SIZE, frame, image
from tests.data_prep.stored import counts, read_split, save


def run(*arguments):
    parser = argparse.ArgumentParser()
    prepare.add_arguments(parser)
    prepare.run(parser.parse_args(map(str, arguments)))


def write_folder(folder, masks=(0, 2)):
    """Four images, a millisecond apart."""
    for index in range(4):
        save(folder / f"images/f{index}.png", image(index))
    for index in masks:
        save(folder / f"masks/f{index}.png", frame(index).labels, indexed=True)
    (folder / "images.txt").write_text("".join(f"{index / 1000} images/f{index}.png\n" for index in range(4)))
    (folder / "events.txt").write_text("".join(f"{n / 10_000} {n} {n % 24} {n % 2}\n" for n in range(30)))
    (folder / "flow").mkdir()
    cv2.writeOpticalFlow(str(folder / "flow/f0.flo"), np.ones((*SIZE, 2), np.float32))


def names(path, split):
    return {name for name, _ in read_split(path, split)}


def test_a_folder_of_sequences_is_split_reported_and_drawn(tmp_path, capsys):
    for name, masks in (("a", (0, 2)), ("b", (1,)), ("c", ())):
        write_folder(tmp_path / "mine" / name, masks)
    run(tmp_path / "mine", f"--out={tmp_path / 'out'}")
    assert capsys.readouterr().out.splitlines()[:3] == [
        "a: 2 train frames, 1 unlabelled kept to fill clips",
        "b: 1 eval frames, 1 unlabelled kept to fill clips, "
        "1 unlabelled skipped, with no label in the 7 frames before",
        "c: skipped, as it has no mask for a frame with events after it",
    ]
    records = read_split(tmp_path / "out", "train")
    assert list(records) == [("a", 0), ("a", 2)]
    assert (records["a", 0].flow == 1).all() and records["a", 2].flow is None
    for seen in open_recording(tmp_path / "mine/a").frames():  # What `evinsmos predict` reads.
        if record := records.get(("a", seen.index)):
            assert counts(record).sum() == 10
            np.testing.assert_array_equal(record.grid(), voxelize(seen.events, SIZE, seen.window_us))
            np.testing.assert_array_equal(record.image, seen.image)
            np.testing.assert_array_equal(record.labels, frame(0).labels)
    assert cv2.imread(str(tmp_path / "out/contact_sheet.png")).shape == (3 * 260, 4 * 346, 3)


def test_eval_names_the_held_out_sequences(tmp_path):
    for name in "abc":
        write_folder(tmp_path / "mine" / name)
    run(tmp_path / "mine", f"--out={tmp_path / 'out'}", "--eval", "a", "b")
    assert (names(tmp_path / "out", "train"), names(tmp_path / "out", "eval")) == ({"c"}, {"a", "b"})
    with pytest.raises(InputError, match="--eval names 'd', but the recordings with masks are a, b, c"):
        run(tmp_path / "mine", f"--out={tmp_path / 'other'}", "--eval", "d")


@pytest.mark.parametrize(("options", "splits"), [([], {"train": 8, "eval": 2}), (["--eval"], {"train": 10})])
def test_a_single_recording_is_split_by_time(tmp_path, options, splits):
    t_us = np.arange(0, 250_000, 1000)
    np.savez(tmp_path / "walk.npz", x=t_us % 37, y=t_us % 23, t_us=t_us, p=t_us % 3 > 0, label=t_us % 7 == 0)
    run(tmp_path / "walk.npz", f"--out={tmp_path / 'out'}", "--size=24x40", *options)
    frames = Dataset(tmp_path / "out", "train").places[0].sequence.frames
    assert [each.split for each in frames] == [split for split, count in splits.items() for _ in range(count)]


def test_a_rerun_notices_a_changed_mask_but_not_its_own_output(tmp_path):
    write_folder(tmp_path)
    for _ in range(2):
        run(tmp_path, f"--out={tmp_path / 'out'}")
    assert len(Dataset(tmp_path / "out", "train")) == 1
    save(tmp_path / "masks/f1.png", frame(1).labels, indexed=True)
    with pytest.raises(InputError, match="made from other files"):
        run(tmp_path, f"--out={tmp_path / 'out'}")


def test_a_recording_without_frames_gets_an_all_zero_image(tmp_path):
    x = np.arange(30)
    np.savez(tmp_path / "walk.npz", x=x, y=x % 24, t=x * 1000, p=x % 2)
    save(tmp_path / "masks/000001.png", frame(0).labels, indexed=True)
    options = ("--size=24x40", "--time-unit=us", "--window-ms=10")
    run(tmp_path / "walk.npz", f"--out={tmp_path / 'out'}", *options)
    record = read_split(tmp_path / "out", "train")["walk", 1]
    assert not record.image.any()
    assert np.flatnonzero(counts(record).sum((0, 2))).tolist() == list(range(10, 20))


def test_a_video_with_numbered_masks_gets_simulated_events(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (48, 32))
    for shade in (100, 100, 200):
        video.write(np.full((32, 48, 3), shade, np.uint8))
    video.release()
    save(tmp_path / "masks/000001.png", frame(0, (32, 48)).labels, indexed=True)
    run(tmp_path / "clip.avi", f"--out={tmp_path / 'out'}")
    assert (counts(read_split(tmp_path / "out", "train")["clip", 1]) == (4, 0)).all()


def test_recordings_without_masks_are_refused(tmp_path):
    write_folder(tmp_path / "a", masks=())
    with pytest.raises(InputError, match="has no recording with masks; put indexed PNGs"):
        run(tmp_path / "a", f"--out={tmp_path / 'out'}")


def test_the_default_bins_are_the_models():
    parser = argparse.ArgumentParser()
    dataset_options.add_arguments(parser)
    assert parser.get_default("bins") == BINS
