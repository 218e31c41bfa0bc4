"""Training under a dataset's protocol, and with the datasets and workdirs of format version 1."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from evinsmos_jax.data.pipeline import dataset_batches
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.data.protocol import BENCHMARKS, NO_PROTOCOL, Protocol
from evinsmos_jax.data.schema import Index
from evinsmos_jax.models.weights import load_weights
from tests.data.made_up import config, frame, image, job
from tests.training.stand_ins import SIZE
from tests.training.written import contents, model_bytes

EVIMO = BENCHMARKS["evimo"]
SMALL = (2, 9)
"""The frames with 100 object pixels. The others have 500."""


def jobs():
    frames = [frame(index, SIZE) for index in range(12)]
    for each in frames:
        if each.index not in SMALL:
            each.labels[20:30, 4:44] = 1
    return [job("a", frames[:7]), job("b", frames[7:], "eval")]


def prepared(path, protocol):
    write_dataset(jobs(), path, protocol=protocol)
    return path


def rewrite_as_version_1(path, edit):
    fields = json.loads(path.read_text())
    edit(fields)
    path.write_text(json.dumps(fields | {"format_version": 1}))


@pytest.fixture
def old_dataset(tmp_path):
    path = prepared(tmp_path / "old", NO_PROTOCOL)
    rewrite_as_version_1(path / "evinsmos.json", lambda fields: fields.pop("protocol"))
    return path


def first_frames(path, **data):
    """The numbers of the frames with which the clips of several epochs begin."""
    batches = dataset_batches(config(path, crop=SIZE, **data), 0)
    numbers = {image(index, SIZE).tobytes(): index for index in range(7)}
    return {numbers[clip[0].tobytes()] for _ in range(4) for clip in next(batches).image}


def test_training_draws_only_the_clips_whose_every_frame_has_enough_object_pixels(tmp_path):
    path = prepared(tmp_path, EVIMO)
    assert first_frames(path, frames=1) == {0, 1, 3, 4, 5, 6}
    assert first_frames(path, frames=2) == {0, 3, 4, 5, 6}
    assert first_frames(path, min_clip_pixels=0) == set(range(7))


def test_without_a_protocol_the_minimum_for_scoring_leaves_training_alone(tmp_path):
    assert first_frames(prepared(tmp_path, NO_PROTOCOL), min_frame_pixels=400) == set(range(7))


def test_the_datasets_small_objects_become_background(tmp_path):
    path = prepared(tmp_path, Protocol("lab", min_object_pixels=5))
    for labels in next(dataset_batches(config(path, crop=SIZE, max_objects=2), 0)).labels:
        assert not labels[14:16, 2:4].any() and labels[4:12, 6:18].all()


def test_a_protocol_that_leaves_no_clip_is_refused(refusal, tmp_path):
    message = refusal(tmp_path / "run", data__min_clip_pixels=101)
    assert "has no training clip with 101 object pixels in every frame; set a lower" in message


def test_the_eval_line_states_the_protocol_of_the_dataset_that_it_scores(train, dataset, tmp_path, capsys):
    run = {"data__dir": prepared(tmp_path / "data", EVIMO), "train__steps": 1, "train__eval_frames": 5}

    def line(**changes):
        train(tmp_path / "run", **run, **changes)
        return next(line for line in capsys.readouterr().err.splitlines() if "eval frames" in line)

    first = line()
    assert "4 eval frames" in first and first.endswith(
        "Protocol: evimo; objects of 0+ pixels, frames of 400+ object pixels. "
        "Threshold 0.3, precision float32."
    )
    overridden = line(data__min_frame_pixels=0)
    assert "5 eval frames" in overridden and "Protocol: evimo with overrides;" in overridden
    elsewhere = line(data__eval_dir=dataset)
    assert "5 eval frames" in elsewhere and "Protocol: none;" in elsewhere


def test_preparing_an_old_dataset_again_adds_the_protocol_and_rewrites_no_shard(old_dataset):
    before, old = contents(old_dataset), Index.read(old_dataset)
    assert old.protocol is None
    prepared(old_dataset, EVIMO)
    assert Index.read(old_dataset) == dataclasses.replace(old, protocol=EVIMO, format_version=3)
    changed = [path.name for path, data in contents(old_dataset).items() if data != before.get(path)]
    assert changed == ["evinsmos.json"]


def test_on_an_old_dataset_a_benchmarks_config_supplies_the_protocol(train, old_dataset, tmp_path, capsys):
    train(tmp_path / "run", data__dir=old_dataset, data__benchmark="evimo", train__eval_frames=5)
    errors = capsys.readouterr().err
    assert "The protocol leaves 6 of the 7 training clips" in errors and "4 eval frames" in errors
    assert (
        "Protocol: evimo (the dataset records no protocol; run the command that prepared it again)" in errors
    )
    assert load_weights(tmp_path / "run").protocol["min_frame_pixels"] == 400


@pytest.mark.parametrize("prepared_again", [False, True])
@pytest.mark.parametrize(
    ("benchmark", "old_keys"),
    [
        ("evimo", {"data__min_frame_pixels": 400}),
        ("ekubric", {"data__min_object_pixels": 1000}),
        ("mousesis_quarter", {}),
    ],
)
def test_an_old_run_goes_on_with_the_batches_that_it_began_with(
    train, old_dataset, tmp_path, benchmark, old_keys, prepared_again
):
    workdir = tmp_path / "run"
    train(workdir, data__dir=old_dataset, train__steps=6, **old_keys)
    unbroken = load_weights(workdir).variables["params"]["queries"]

    def drop_new_keys(fields):
        del fields["config"]["data.min_clip_pixels"], fields["config"]["data.benchmark"]

    rewrite_as_version_1(workdir / "run.json", drop_new_keys)
    shutil.rmtree(workdir / "checkpoints/6")
    if prepared_again:
        prepared(old_dataset, BENCHMARKS[benchmark])
    train(workdir, data__dir=old_dataset, train__steps=6, data__benchmark=benchmark)
    np.testing.assert_array_equal(load_weights(workdir).variables["params"]["queries"], unbroken)


def test_a_run_keeps_its_minimums_for_training(refusal, finished, unbroken):
    assert "data.min_clip_pixels was 0 and is now 50" in refusal(finished, data__min_clip_pixels=50)
    assert model_bytes(finished) == model_bytes(unbroken)
