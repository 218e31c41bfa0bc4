import dataclasses
import json
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow_datasets as tfds

from evinsmos_jax.data.prepare.writer import Job, write_dataset
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Sequence
from tests.data.made_up import SIZE, frame, image, job


def test_records_come_back_bit_for_bit(tmp_path):
    frames = [frame(0), dataclasses.replace(frame(1, flow=False), events=Events([], [], [], [])), frame(5)]
    write_dataset([job("a/b", frames)], tmp_path, bins=3)
    dataset = Dataset(tmp_path, "train")
    assert (len(dataset), dataset.bins, dataset.max_objects, dataset.has_flow) == (3, 3, 2, True)
    for place, true in zip(dataset.places, frames, strict=True):
        record = dataset.read(place)
        np.testing.assert_array_equal(record.grid(), voxelize(true.events, SIZE, true.window_us, 3))
        np.testing.assert_array_equal(record.image, true.image)
        np.testing.assert_array_equal(record.labels, true.labels)
        np.testing.assert_array_equal(record.flow, true.flow)
        np.testing.assert_array_equal(dataset.next_image(place, record), image(true.index + 1))
    assert dataset.read(dataset.places[0]).next_image is None  # Frame 1 holds it.


def test_tfds_reads_the_dataset_without_tensorflow(tmp_path):
    jobs = [job("a", [frame(0), frame(1, labelled=False)]), job("b", [frame(7)], category="c")]
    write_dataset([*jobs, job("c", [frame(3)], "eval")], tmp_path)
    splits = tfds.builder_from_directory(tmp_path).as_data_source()
    assert {name: len(split) for name, split in splits.items()} == {"train": 2, "eval": 1, "context": 1}
    record = splits["train"][1]
    assert (record["sequence"], record["category"], record["index"]) == (b"b", b"c", 7)
    assert tuple(record["window_us"]) == frame(7).window_us
    np.testing.assert_array_equal(record["image"], image(7))
    assert "tensorflow" not in sys.modules


def test_a_window_fraction_keeps_the_first_events(tmp_path):
    true = frame(0)
    write_dataset([job("a", [true])], tmp_path, window_fraction=0.5)
    dataset = Dataset(tmp_path, "train")
    half = (true.window_us[0], true.window_us[0] + 500)
    np.testing.assert_array_equal(dataset.read(dataset.places[0]).grid(), voxelize(true.events, SIZE, half))
    assert not dataset.has_flow


def test_only_unlabelled_frames_that_a_clip_can_reach_are_stored(tmp_path):
    frames = [frame(index, labelled=index == 2) for index in range(12)]
    frames[0] = dataclasses.replace(frames[0], labels=np.full(SIZE, IGNORED, np.uint8))
    (stored,) = write_dataset([job("a", frames)], tmp_path).sequences
    assert [(f.index, f.split) for f in stored.frames] == [(2, "train")] + [
        (i, "context") for i in range(3, 10)
    ]
    assert stored.skipped == 4


class Source:
    """Two sequences, each read from a file. The second fails once the first is stored, unless told not to."""

    def __init__(self, folder):
        self.out, self.opened, self.failing = folder / "out", [], True
        self.files = {name: folder / name for name in "ab"}
        for path in self.files.values():
            path.write_text("1")

    def jobs(self):
        return [Job(name, "train", lambda name=name: self.open(name), [self.files[name]]) for name in "ab"]

    def open(self, name):
        self.opened.append(name)

        def frames():
            yield from map(frame, range(3))
            if name == "b" and self.failing:
                raise InputError("cut short")

        return Sequence(name, SIZE, frames)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "evinsmos_jax.data.prepare.preparation.CORES", 1
    )  # So that "a" is done before "b" fails.
    source = Source(tmp_path)
    with pytest.raises(InputError, match="sequence b: cut short"):
        write_dataset(source.jobs(), source.out)
    source.opened, source.failing = [], False
    return source


def test_an_interrupted_dataset_is_refused_and_a_rerun_keeps_finished_work(interrupted):
    with pytest.raises(InputError, match="is unfinished; run the command"):
        Dataset(interrupted.out, "train")
    assert not (interrupted.out / "dataset_info.json").exists()
    write_dataset(interrupted.jobs(), interrupted.out)
    assert interrupted.opened == ["b"]
    assert len(Dataset(interrupted.out, "train")) == 6
    assert not (interrupted.out / "unfinished").exists()


def test_work_from_a_changed_source_is_redone(interrupted):
    interrupted.files["a"].write_text("22")
    write_dataset(interrupted.jobs(), interrupted.out)
    assert interrupted.opened == ["a", "b"]


def test_work_with_other_settings_is_redone(interrupted):
    write_dataset(interrupted.jobs(), interrupted.out, bins=2)
    assert interrupted.opened == ["a", "b"]


def test_a_finished_dataset_is_kept_and_never_overwritten(tmp_path):
    source = Source(tmp_path)
    source.failing = False
    write_dataset(source.jobs(), source.out)
    before = {path: path.stat().st_mtime_ns for path in source.out.iterdir()}
    write_dataset(source.jobs(), source.out)
    with pytest.raises(InputError, match=r"other settings \(it has --bins=5 .*another --out"):
        write_dataset(source.jobs(), source.out, bins=4)
    assert len(source.opened) == 2
    assert {path: path.stat().st_mtime_ns for path in source.out.iterdir()} == before


_KILLED = """
import os, signal, sys
from evinsmos_jax.data.prepare import preparation
from evinsmos_jax.data.prepare import writer
from tests.data.made_up import SIZE, Sequence, frame, job

def frames():
    yield from map(frame, range(20))
    os.kill(os.getpid(), signal.SIGKILL)

preparation.CORES = 1
doomed = writer.Job("b", "train", lambda: Sequence("b", SIZE, frames), [])
writer.write_dataset([job("a", [frame(0)]), doomed], sys.argv[1])
"""


@pytest.mark.slow
def test_a_killed_preparation_resumes(tmp_path, request):
    killed = subprocess.run([sys.executable, "-c", _KILLED, tmp_path], cwd=request.config.rootpath)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="unfinished"):
        Dataset(tmp_path, "train")
    write_dataset([job("a", [frame(50)]), job("b", [frame(1), frame(2)])], tmp_path)
    assert [place.frame.index for place in Dataset(tmp_path, "train").places] == [0, 1, 2]  # 0 was kept.


def test_memory_does_not_grow_with_a_sequence(tmp_path):
    size = (120, 160)

    def peak(length):
        sequence = Sequence("a", size, lambda: (frame(index, size) for index in range(length)))
        tracemalloc.start()
        write_dataset([Job("a", "train", lambda: sequence, [])], tmp_path / str(length))
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evinsmos_jax.data.prepare.preparation.CORES", 1)
        peak(1)
        assert peak(150) < 1.5 * peak(15)


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        ([job("a", [frame(0)])] * 2, {}, "2 sequences are named 'a'"),
        ([job("a", [frame(0, labelled=False)])], {}, "none of 1 sequences has a labelled frame"),
        (
            [job("a", [frame(0), frame(1, (30, 40))])],
            {},
            r"a: frame 1 has image of .* \(30, 40\).*\(24, 40\)",
        ),
        ([job("a", [frame(0)])], {"bins": 1}, "--bins is 1; give 2 to 64"),
        ([job("a", [frame(0)])], {"window_fraction": 0}, "--window-fraction is 0"),
    ],
)
def test_bad_input_is_refused(tmp_path, jobs, options, message):
    with pytest.raises(InputError, match=message):
        write_dataset(jobs, tmp_path, **options)
    assert not (tmp_path / "evinsmos.json").exists()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(InputError, match="holds other files"):
        write_dataset([job("a", [frame(0)])], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_what_is_no_whole_dataset_is_refused(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        Dataset(tmp_path / "nowhere", "train")
    with pytest.raises(InputError, match="is not a prepared dataset"):
        Dataset(tmp_path, "train")
    write_dataset([job("a", [frame(0), frame(1, labelled=False)])], tmp_path)
    with pytest.raises(InputError, match=r"no split 'context'; choose from train$"):
        Dataset(tmp_path, "context")

    (shard,) = tmp_path.glob("*-train.*")
    shard.write_bytes(shard.read_bytes()[:1000])
    dataset = Dataset(tmp_path, "train")
    with pytest.raises(InputError, match="00000-of-00001 is damaged"):
        dataset.read(dataset.places[0])
    shard.unlink()
    with pytest.raises(InputError, match="00000-of-00001 is missing"):
        Dataset(tmp_path, "train")

    (tmp_path / "evinsmos.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(InputError, match="format version 4, but this release reads up to 3"):
        Dataset(tmp_path, "train")
    (tmp_path / "evinsmos.json").write_text("{")
    with pytest.raises(InputError, match=r"evinsmos\.json is damaged"):
        Dataset(tmp_path, "train")
