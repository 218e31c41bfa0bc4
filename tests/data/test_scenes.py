import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.scenes import layout
from evinsmos_jax.data.scenes.batches import mirror
from evinsmos_jax.data.scenes.dice import Dice
from evinsmos_jax.data.scenes.examples import scene_examples, scene_sequence
from evinsmos_jax.data.scenes.kinds import KINDS
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.recordings.images import as_grey
from evinsmos_jax.recordings.optical_flow import dense_flow

SIZE = (96, 128)


@pytest.fixture(scope="module", params=KINDS)
def drawn(request):
    kind, keys = KINDS[request.param], jax.random.split(jax.random.key(0), 3000)
    return kind, *jax.device_get(
        jax.jit(jax.vmap(lambda key: layout.draw_layers(Dice(key), kind, SIZE)))(keys)
    )


def test_movers_keep_the_margin_from_still_objects_at_any_depth(drawn):
    kind, camera, layers = drawn
    camera = layout.Camera(*(field[:, None] for field in camera))
    planes = [layout.dot(layers.slope[:, i, None], layers.pivot - layers.pivot[:, i, None]) for i in range(2)]
    backdrop = layers.nearness[:, :1] + np.maximum(*planes)
    for closer in np.r_[0, np.geomspace(0.01, 100, 200)]:
        still = camera.turning(layers.pivot) + (backdrop + closer) * camera.parallax(layers.pivot)
        assert np.abs(layers.velocity - still)[layers.moves].min() > kind.margin * 0.999


def test_other_objects_move_with_the_camera_alone(drawn):
    _, camera, layers = drawn
    camera = layout.Camera(*(field[:, None] for field in camera))
    still = camera.turning(layers.pivot) + layers.nearness * camera.parallax(layers.pivot)
    np.testing.assert_allclose(layers.velocity[~layers.moves], still[~layers.moves], atol=1e-3)


def test_size_place_and_depth_do_not_tell_which_objects_of_a_scene_move(drawn):
    layers = jax.tree.map(lambda field: field[:, layout.BACKDROP_LAYERS :], drawn[2])
    pairs = layers.moves[:, :, None] & (~layers.moves & (layers.radius > 0))[:, None]
    for feature in (layers.radius, np.abs(layers.pivot), layers.nearness):
        assert np.sign(feature[:, :, None] - feature[:, None])[pairs].mean() == pytest.approx(0, abs=0.06)


def test_flow_labels_and_events_agree_with_the_pictures():
    first, second = scene_sequence("simple", SIZE, seed=1, length=2).frames()
    np.testing.assert_array_equal(first.next_image, second.image)
    before, after = (image @ [0.299, 0.587, 0.114] / 255 for image in (first.image, second.image))
    target = np.indices(SIZE) + np.moveaxis(first.flow[..., ::-1], -1, 0)
    nudges = np.array([(0, 0), (0.2, 0), (-0.2, 0), (0, 0.2), (0, -0.2)])[..., None, None]
    errors = np.abs([map_coordinates(after, target + nudge, mode="nearest") - before for nudge in nudges])
    movers = first.labels > 0
    for region in (movers, ~movers):
        assert np.median(errors[:, region], axis=1).argmin() == 0
    assert (map_coordinates(second.labels, target, order=0) == first.labels)[movers].mean() > 0.85

    net = np.zeros(SIZE)
    np.add.at(net, (first.events.y, first.events.x), np.where(first.events.p, 0.15, -0.15))
    assert np.percentile(np.abs(np.log((after + 1e-3) / (before + 1e-3)) - net), 99) < 0.3


def test_examples_are_repeatable_and_differ_from_one_another():
    examples = scene_examples("simple", SIZE, ModelConfig(), 2)
    first, second = examples
    np.testing.assert_array_equal(first.motion, examples[0].motion)
    assert (first.image != second.image).mean() > 0.9


@pytest.mark.slow
def test_a_model_that_takes_flow_is_scored_on_an_estimate():
    (pair,), (example,) = (
        scene_examples("simple", SIZE, ModelConfig(inputs=inputs), 1)
        for inputs in ("two_images", "image_flow")
    )
    estimate = dense_flow(as_grey(pair.image), as_grey(pair.motion.astype(np.uint8)))
    np.testing.assert_array_equal(example.motion, estimate)
    assert 0 < np.median(np.linalg.norm(example.motion - example.flow, axis=-1)) < 1


def test_a_mirrored_batch_is_the_mirrored_scene():
    cells = np.arange(6).reshape(1, 1, 1, 3, 2)
    flipped = mirror(Batch(cells, cells, cells[0, ..., 0], cells[0], cells[..., 0]), motion_is_flow=True)
    assert flipped.labels.ravel().tolist() == flipped.grey_pair.ravel().tolist() == [4, 2, 0]
    assert flipped.flow.ravel().tolist() == flipped.motion.ravel().tolist() == [-4, 5, -2, 3, 0, 1]
    assert flipped.image.ravel().tolist() == [4, 5, 2, 3, 0, 1]
