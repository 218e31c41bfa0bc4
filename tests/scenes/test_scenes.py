import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from evinsmos_jax.scenes import geometry
from evinsmos_jax.scenes.kinds import KINDS
from evinsmos_jax.scenes.randomness import RandomPool
from evinsmos_jax.scenes.sequences import scene_sequence

SIZE = (96, 128)


@pytest.fixture(scope="module", params=KINDS)
def drawn(request):
    kind, keys = KINDS[request.param], jax.random.split(jax.random.key(0), 3000)
    return kind, *jax.device_get(
        jax.jit(jax.vmap(lambda key: geometry.draw_layers(RandomPool(key), kind, SIZE)))(keys)
    )


def test_movers_keep_the_margin_from_still_objects_at_any_depth(drawn):
    kind, camera, layers = drawn
    camera = geometry.Camera(*(field[:, None] for field in camera))
    planes = [
        geometry.dot(layers.slope[:, i, None], layers.pivot - layers.pivot[:, i, None]) for i in range(2)
    ]
    backdrop = layers.nearness[:, :1] + np.maximum(*planes)
    for closer in np.r_[0, np.geomspace(0.01, 100, 200)]:
        still = camera.turning(layers.pivot) + (backdrop + closer) * camera.parallax(layers.pivot)
        assert np.abs(layers.velocity - still)[layers.moves].min() > kind.margin * 0.999


def test_other_objects_move_with_the_camera_alone(drawn):
    _, camera, layers = drawn
    camera = geometry.Camera(*(field[:, None] for field in camera))
    still = camera.turning(layers.pivot) + layers.nearness * camera.parallax(layers.pivot)
    np.testing.assert_allclose(layers.velocity[~layers.moves], still[~layers.moves], atol=1e-3)


def test_size_place_and_depth_do_not_tell_which_objects_of_a_scene_move(drawn):
    layers = jax.tree.map(lambda field: field[:, geometry.BACKDROP_LAYERS :], drawn[2])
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
