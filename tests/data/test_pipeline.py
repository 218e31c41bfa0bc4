import contextlib
import dataclasses
import itertools

import cv2
import numpy as np
import pytest

from evinsmos_jax.data.pipeline import dataset_batches, examples
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.models.config import ModelConfig
from tests.data.made_up import SIZE, config, frame, image, job

AUGMENTED = {"crop": (20, 28), "scale": (0.6, 1.5), "flips": True, "colour_jitter": True}
NUMBERED = np.zeros(256, np.uint8)
NUMBERED[[4, 9, IGNORED]] = 1, 2, IGNORED


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Training frames 0, 1 and 10, 20: 2 is unlabelled, 9 is eval, and 20 stands alone."""
    path = tmp_path_factory.mktemp("dataset")
    jobs = [
        job("one", [frame(0), frame(1), frame(2, labelled=False)]),
        job("two", [frame(9), frame(10), frame(20)], "eval", train_frames=(10, 20), category="c"),
        job("three", [frame(index) for index in range(30, 35)], "eval"),
    ]
    write_dataset(jobs, path)
    return path


def take(settings, count=1, start=0, shard=(0, 1)):
    with contextlib.closing(dataset_batches(settings, start, shard)) as batches:
        return list(itertools.islice(batches, count))


def number(picture):
    return next(index for index in range(40) if np.array_equal(picture, image(index)))


def assert_same(one, other):
    for a, b in zip(one, other, strict=True):
        np.testing.assert_array_equal(a, b)


def test_an_epoch_holds_each_labelled_frame_with_its_neighbours(dataset):
    settings = config(dataset, frames=3)
    settings.loss.flow = "both"
    (batch,) = take(settings)
    clips = [[number(picture) for picture in clip] for clip in batch.image]
    assert sorted(clips) == [[0, 1, 2], [1, 2, 0], [10, 9, 10], [20, 20, 20]]
    for row, clip in enumerate(clips):
        frames = [frame(index) for index in clip]
        assert_same(batch.motion[row], [voxelize(f.events, SIZE, f.window_us) for f in frames])
        np.testing.assert_array_equal(batch.labels[row], NUMBERED[frames[0].labels])
        np.testing.assert_array_equal(batch.flow[row], frames[0].flow)
        assert_same(
            batch.grey_pair[row], [cv2.cvtColor(image(clip[0] + k), cv2.COLOR_RGB2GRAY) for k in (0, 1)]
        )


def test_a_batch_depends_on_the_seed_and_step_alone(dataset):
    settings = config(dataset, **AUGMENTED)
    whole = take(settings, 4)
    assert_same(take(settings, start=3)[0], whole[3])
    halves = [take(settings, start=2, shard=(part, 2))[0] for part in (0, 1)]
    assert_same(map(np.concatenate, zip(*(half[:4] for half in halves), strict=True)), whole[2][:4])
    assert not np.array_equal(whole[0].image, whole[1].image)
    settings.seed = 1
    assert not np.array_equal(take(settings)[0].image, whole[0].image)


@pytest.mark.slow
def test_worker_processes_give_the_same_batches(dataset):
    parallel = take(config(dataset, **AUGMENTED, workers=2), 3, start=5)
    for one, other in zip(parallel, take(config(dataset, **AUGMENTED), 3, start=5), strict=True):
        assert_same(one, other)


def test_augmentation_moves_all_parts_of_a_clip_together(tmp_path):
    """Object 9 alone is white, has events and moves, in two sequences of different sizes."""

    def marked(index, size):
        plain = frame(index, size)
        inside = plain.labels == 9
        picture = np.repeat(inside[..., None] * np.uint8(255), 3, axis=2)
        y, x = np.nonzero(inside)
        events = type(plain.events)(x, y, np.full(len(x), plain.window_us[0]), np.ones(len(x)))
        flow = np.repeat(inside[..., None].astype(np.float32), 2, axis=2)
        return dataclasses.replace(plain, image=picture, next_image=picture, events=events, flow=flow)

    write_dataset([job(str(s), [marked(0, s), marked(1, s)]) for s in (SIZE, (30, 26))], tmp_path)
    settings = config(tmp_path, **AUGMENTED)
    settings.loss.flow = "both"
    counts = set()
    for batch in take(settings, 15):
        for picture, motion, labels, flow, grey_pair in zip(*batch, strict=True):
            ids = np.setdiff1d(labels, [0, IGNORED]).tolist()
            assert ids == list(range(1, len(ids) + 1))
            counts.add(len(ids))
            fired = motion[0].any(-1)
            np.testing.assert_array_equal(fired, np.abs(flow[..., 0]) > 0)
            if fired.any():
                np.testing.assert_array_equal(fired, labels == ids[-1])
            assert set(np.unique(motion)) <= {0, 1}  # Counts are not blended.
            assert fired[grey_pair[0] > 200].all() and not fired[grey_pair[0] < 50].any()
            assert_same((picture[0], motion[0], grey_pair[0]), (picture[1], motion[1], grey_pair[1]))
    assert {1, 2} <= counts  # Crops do empty objects.


def test_a_large_crop_is_padded(dataset):
    (batch,) = take(config(dataset, crop=(32, 48)))
    for padding in (np.s_[24:], np.s_[:, 40:]):
        assert (batch.labels[0][padding] == IGNORED).all() and np.isnan(batch.flow[0][padding]).all()
        assert not batch.image[0, 1][padding].any() and not batch.motion[0, 1][padding].any()
    assert number(batch.image[0, 0, :24, :40]) in (0, 1, 10, 20)


def test_small_objects_become_background_and_do_not_count(dataset):
    (batch,) = take(config(dataset, min_object_pixels=5, max_objects=1))
    true = frame(0).labels
    np.testing.assert_array_equal(batch.labels[0], np.where(true == IGNORED, IGNORED, true == 9))


@pytest.mark.parametrize(
    ("flow_head", "loss", "present"),
    [
        (True, "supervised", (True, False)),
        (True, "photometric", (False, True)),
        (False, "both", (False, False)),
    ],
)
def test_flow_targets_come_only_when_used(dataset, flow_head, loss, present):
    settings = config(dataset)
    settings.model.flow_head, settings.loss.flow = flow_head, loss
    (batch,) = take(settings)
    assert (batch.flow is not None, batch.grey_pair is not None) == present


def test_two_images_gives_each_frames_next_image(dataset):
    settings = config(dataset)
    settings.model.inputs = "two_images"
    (batch,) = take(settings)
    assert batch.motion.dtype == np.float32
    for picture, motion in zip(np.concatenate(batch.image), np.concatenate(batch.motion), strict=True):
        assert number(motion) == number(picture) + 1


def test_input_flow_comes_from_files_or_else_from_dis(tmp_path):
    texture = cv2.GaussianBlur(image(0, (64, 80)), (0, 0), 1.5)
    moved = dataclasses.replace(frame(3, (64, 80)), image=texture, next_image=np.roll(texture, 2, axis=1))
    write_dataset([job("a/b", [moved])], tmp_path / "set")
    model = ModelConfig(inputs="image_flow")
    (example,) = examples(tmp_path / "set", "train", model)
    np.testing.assert_allclose(np.median(example.motion, axis=(0, 1)), (2, 0), atol=0.2)

    with pytest.raises(InputError, match=r"a/b/000003\.flo is missing"):
        examples(tmp_path / "set", "train", model, input_flow_dir=str(tmp_path))
    (tmp_path / "a/b").mkdir(parents=True)
    cv2.writeOpticalFlow(str(tmp_path / "a/b/000003.flo"), np.full((64, 80, 2), (3, -1), np.float32))
    settings = config(tmp_path / "set", input_flow_dir=str(tmp_path), scale=(2.0, 2.0))
    settings.model.inputs = "image_flow"
    assert (take(settings)[0].motion == (6, -2)).all()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("data.max_objects", 1, "frame 0 of one has 2 objects, but data.max_objects is 1"),
        ("model.bins", 3, "prepared with --bins=5, but the model has model.bins=3"),
        ("data.frames", 9, "data.frames is 9; give 1 to 8"),
        ("data.scale", (2.0, 1.0), r"data.scale is \(2.0, 1.0\)"),
        ("data.crop", (0, 8), r"data.crop is \(0, 8\)"),
        ("train.batch_size", 3, "train.batch_size is 3; give a multiple of the 2 processes"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_in_the_call(dataset, key, value, message):
    settings = config(dataset)
    settings.update_from_flattened_dict({key: value})
    with pytest.raises(InputError, match=message):
        dataset_batches(settings, 0, (0, 2))


def test_what_a_dataset_lacks_is_named(tmp_path):
    frameless = dataclasses.replace(frame(0), image=None, next_image=None)
    write_dataset([job("a", [frameless])], tmp_path, window_fraction=0.5)
    settings = config(tmp_path)
    with pytest.raises(InputError, match=r"no flow labels.*loss.flow=photometric"):
        dataset_batches(settings, 0)
    settings.loss.flow = "photometric"
    with pytest.raises(InputError, match=r"--window-fraction=0.5.*the photometric loss"):
        dataset_batches(settings, 0)
    with pytest.raises(InputError, match="sequence a has no images"):
        examples(tmp_path, "train", ModelConfig())
    assert not examples(tmp_path, "train", ModelConfig(inputs="events"))[0].image.any()


def test_examples_are_whole_frames_in_order(dataset):
    def names(**options):
        return [
            (e.sequence, e.category, e.index) for e in examples(dataset, "eval", ModelConfig(), **options)
        ]

    assert names() == [("two", "c", 9)] + [("three", "", index) for index in range(30, 35)]
    assert names(limit=3) == [("three", "", index) for index in (30, 32, 34)]
    assert names(sequences=["two"], limit=5) == [("two", "c", 9)]
    example, true = examples(dataset, "eval", ModelConfig())[1:][-1], frame(34)
    assert_same(
        (example.image, example.motion, example.labels, example.flow),
        (true.image, voxelize(true.events, SIZE, true.window_us), NUMBERED[true.labels], true.flow),
    )
    with pytest.raises(InputError, match="no sequence 'one' in split 'eval'; choose from two, three"):
        names(sequences=["one"])
    with pytest.raises(InputError, match=r"--bins=5, but the model has model\.bins=4"):
        examples(dataset, "eval", ModelConfig(bins=4))
