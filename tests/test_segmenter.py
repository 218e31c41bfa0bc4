import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from evinsmos_jax import Events, InputError, Segmenter, voxelize
from evinsmos_jax.models import network
from evinsmos_jax.models.weights import save_weights
from tests.inference import stand_in
from tests.inference.stand_in import box_events

pytestmark = pytest.mark.usefixtures("traces")
SIZE = (45, 35)
GREY = np.full(SIZE, 51, np.uint8)
BOXES = [(1, 2, 5, 6), (20, 9, 35, 12), (3, 17, 6, 20), (0, 24, 1, 25)]


def test_objects_come_best_first_with_masks_scores_and_boxes(tmp_path):
    save_weights(tmp_path / "m.safetensors", stand_in.weights())
    events = box_events(BOXES, t_us=9)
    found = Segmenter.load(tmp_path / "m.safetensors")(GREY, events, window_us=(0, 10))
    assert found.boxes.tolist() == [list(BOXES[i]) for i in (1, 3, 0)]  # The third is under the threshold.
    assert found.masks.shape == (3, *SIZE) and found.masks.dtype == bool
    assert found.masks.sum(axis=(1, 2)).tolist() == [45, 1, 16]
    np.testing.assert_allclose(found.scores, np.array([0.9, 0.8, 0.6]) / (1 + np.exp(-1.2)), rtol=1e-5)
    assert found.event_labels(events).tolist() == [3] * 16 + [1] * 45 + [0] * 9 + [2]


@pytest.mark.parametrize("threshold", [0.05, 0.15, 0.25, 0.45, 0.65])
def test_few_and_many_objects_match_the_reading_of_all_queries(threshold):
    weights = stand_in.weights(moving=(0.1, 0.5, 0.2, 0.6, 0.3, 0.4))
    events, image = box_events([(0, 0, 9, 45)]), np.zeros((*SIZE, 3), np.uint8)
    found = Segmenter(weights, threshold=threshold)(image, events)
    full = network.predict(weights.config, weights.variables, image[None], voxelize(events, SIZE)[None])
    kept = [q for q in np.argsort(-full.scores[0]) if full.moving[0, q] > threshold]
    assert len(found) == len(kept)
    for query, mask, score in zip(kept, found.masks, found.scores, strict=True):
        np.testing.assert_array_equal(mask, full.labels(threshold)[0] == query + 1)
        assert score == pytest.approx(full.scores[0, query])


def test_events_outside_the_window_give_no_objects():
    found = Segmenter(stand_in.weights())(GREY, box_events(BOXES, t_us=10), window_us=(0, 10))
    assert (found.masks.shape, found.scores.shape, found.boxes.shape) == ((0, *SIZE), (0,), (0, 4))


@pytest.mark.parametrize(
    "image",
    [np.dstack([GREY] * 3), np.dstack([GREY] * 3 + [0 * GREY]), GREY.astype(np.uint16) * 257, GREY / 255],
    ids=["rgb", "rgba", "16-bit", "float"],
)
def test_every_kind_of_image_gives_what_grey_gives(image):
    segmenter = Segmenter(stand_in.weights())
    found, expected = segmenter(image, box_events(BOXES)), segmenter(GREY, box_events(BOXES))
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.scores, expected.scores)


def test_it_compiles_for_each_size_and_never_for_an_event_count(traces):
    for width in (1, 2, 7):
        for size in ((21, 22), (22, 21)):
            found = Segmenter(stand_in.weights())(None, box_events([(0, 0, width, 3)]), size=size)
            assert found.masks.sum() == 3 * width
    assert traces == [(1, 21, 22, 3), (1, 22, 21, 3)]


def test_a_batch_gives_each_frame_its_own_answer(traces):
    events = [box_events([(0, 0, width, 3)]) for width in range(1, 6)]
    found = Segmenter(stand_in.weights(), batch_size=3, with_flow=True).batch(
        np.zeros((5, 9, 10), np.uint8), events
    )
    assert [each.boxes.tolist() for each in found] == [[[0, 0, width, 3]] for width in range(1, 6)]
    np.testing.assert_array_equal(found[4].flow, np.full((9, 10, 2), [3, 0]))
    assert traces == [(3, 9, 10, 3)]


def test_models_without_events_take_the_next_image_or_flow():
    patch = np.zeros((*SIZE, 3), np.uint8)
    patch[2:6, 1:5] = 9
    two_images = Segmenter(stand_in.weights(architecture="paper", inputs="two_images"))
    assert two_images(GREY, next_image=patch).boxes.tolist() == [[1, 2, 5, 6]]
    image_flow = Segmenter(stand_in.weights(architecture="paper", inputs="image_flow"))
    assert image_flow(GREY, flow=np.where(patch[..., :2], 2, np.nan)).boxes.tolist() == [[1, 2, 5, 6]]
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 9), np.uint8), SIZE[::-1])
    assert len(image_flow(texture, next_image=texture)) == 0
    assert len(image_flow(texture, next_image=np.roll(texture, 2, axis=1))) == 3


@pytest.mark.parametrize(
    ("config", "call", "message"),
    [
        ({}, lambda s: s(None, box_events(BOXES)), r"give size=\(height, width\)"),
        ({}, lambda s: s(GREY, box_events(BOXES), size=(35, 45)), "image is 45x35 where 35x45 is expected"),
        ({}, lambda s: s(GREY, np.zeros((3, 4))), r"events is a ndarray; give Events\("),
        ({}, lambda s: s(GREY, box_events([(35, 0, 36, 1)])), "x = 35, outside a sensor 35 wide"),
        ({}, lambda s: s.batch([GREY], [box_events(BOXES)] * 2), "'images': 1, 'events': 2"),
        ({}, lambda s: s.batch([GREY, GREY.T], [box_events(BOXES)] * 2), "35x45 where 45x35"),
        ({"architecture": "paper"}, lambda s: s(None, Events([], [], [], []), size=SIZE), "give frames"),
        ({"architecture": "paper"}, lambda s: s.stream(SIZE, frames=False), "accepts events alone"),
        ({"architecture": "paper", "inputs": "two_images"}, lambda s: s(GREY), "needs next_image"),
        ({"architecture": "paper", "inputs": "image_flow"}, lambda s: s(GREY, flow=GREY), r"\(45, 35, 2\)"),
    ],
)
def test_bad_input_is_refused(config, call, message):
    with pytest.raises(InputError, match=message):
        call(Segmenter(stand_in.weights(**config)))


def test_flow_from_a_model_without_a_flow_head_is_refused():
    with pytest.raises(InputError, match="flow_head=False"):
        Segmenter(stand_in.weights(architecture="paper", flow_head=False), with_flow=True)


@pytest.mark.slow
@pytest.mark.parametrize("own_cache", [False, True])
def test_compiled_code_is_kept_in_the_users_cache_unless_they_chose_a_place(tmp_path, own_cache):
    script = """
import jax
from evinsmos_jax import Segmenter
from tests.inference import stand_in
jax.jit(lambda x: x + 1)(1)
Segmenter(stand_in.weights())
jax.jit(lambda x: x + 2)(1)
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if own_cache:
        env["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "own")
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    used = {file.parent for file in tmp_path.rglob("*-cache")}
    assert used == {tmp_path / ("own" if own_cache else "evinsmos/jax")}
