"""The shipped weights, through the Python interface, on a scene that they never saw."""

import numpy as np
import pytest

from benchmarks.tracking import count_switches
from evinsmos_jax import Events, Segmenter
from evinsmos_jax.models.weights import SHIPPED
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.scenes.sequences import scene_sequence

SIZE = (96, 128)


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter.load()


@pytest.fixture(scope="module")
def frames():
    return [next(scene_sequence("simple", SIZE, seed, length=1).frames()) for seed in range(6)]


def iou(a, b):
    return np.logical_and(a, b).sum() / np.logical_or(a, b).sum()


def test_the_file_is_under_10_mb():
    assert SHIPPED.stat().length < 10_000_000


@pytest.mark.parametrize(
    ("seen", "least"),
    [
        (lambda rgb: rgb, 0.7),
        (lambda rgb: (rgb @ [0.299, 0.587, 0.114]).astype(np.uint8), 0.65),
        (lambda _: None, 0.2),
    ],
    ids=["colour", "grey", "no image"],
)
def test_movers_are_found(segmenter, frames, seen, least):
    found = [
        segmenter(seen(frame.image), frame.events, frame.window_us, size=SIZE).labels for frame in frames
    ]
    assert iou(found, [frame.labels for frame in frames]) > least


def test_zero_events_give_zero_objects(segmenter, frames):
    assert segmenter(frames[0].image, Events([], [], [], [])).masks.shape == (0, *SIZE)


@pytest.mark.parametrize("place", [(10, 10), (64, 48), (100, 80)])
def test_a_hot_pixel_changes_little(segmenter, frames, place):
    clean, spoilt = [], []
    for frame in frames:
        times = np.linspace(*frame.window_us, 10_000, endpoint=False)
        hot = Events(*np.broadcast_arrays(*place, times, 1))
        clean.append(segmenter(frame.image, frame.events, frame.window_us).labels)
        spoilt.append(segmenter(frame.image, Events.concatenate([frame.events, hot]), frame.window_us).labels)
    assert iou(clean, spoilt) >= 0.99


def test_movers_are_tracked_under_one_id_each_with_their_velocity():
    frames = list(scene_sequence("simple", SIZE, 0, length=8).frames())
    results = list(Segmenter.load("shipped").track(Sequence("scene", SIZE, lambda: iter(frames))))
    assert iou([each.found.labels for each in results], [frame.labels for frame in frames]) > 0.75
    counts = count_switches(results)
    assert counts["in view"] >= 6 and counts["switches in view"] == 0
    frame, found, _ = results[3]
    for mask, velocity in zip(found.masks, found.velocities, strict=True):
        true = 40 * np.median(frame.flow[mask], axis=0)
        ratio = complex(*velocity) / complex(*true)  # The network underrates so small an object's speed.
        assert 0.6 < abs(ratio) < 1.2 and abs(np.angle(ratio, deg=True)) < 15
