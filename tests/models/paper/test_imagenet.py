import dataclasses

import numpy as np
import pytest
import safetensors.numpy

from evinsmos_jax import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.paper.imagenet import with_imagenet_backbones

SMALL = ModelConfig(backbone="mobilenetv2")


def stem(channels):
    layer = {"conv": {"kernel": np.zeros((3, 3, channels, 2))}, "norm": {"scale": np.zeros(2)}}
    return {"conv_stem": layer}


def test_timms_arrays_are_transposed_and_the_event_stem_sees_time_as_colour(tmp_path):
    weight = np.arange(54, dtype=np.float32).reshape(2, 3, 3, 3)
    safetensors.numpy.save_file(
        {"conv_stem.weight": weight, "bn1.weight": np.float32([5, 6])}, tmp_path / "w"
    )
    fresh = {"params": {"image_backbone": stem(3), "motion_backbone": stem(10), "decoder": {"bias": 7}}}
    params = with_imagenet_backbones(fresh, SMALL, str(tmp_path / "w"))["params"]
    assert params["image_backbone"]["conv_stem"]["conv"]["kernel"][0, 2, 1, 1] == weight[1, 1, 0, 2]
    red, green, blue = weight[1, :, 0, 2]
    on = np.array([red / 3, red / 6 + green / 8, green / 4, green / 8 + blue / 6, blue / 3])
    np.testing.assert_allclose(
        params["motion_backbone"]["conv_stem"]["conv"]["kernel"][0, 2, :, 1], [*on, *-on]
    )
    assert params["motion_backbone"]["conv_stem"]["norm"]["scale"].tolist() == [5, 6]
    assert params["decoder"] == {"bias": 7}


@pytest.mark.parametrize(
    ("changes", "channels"),
    [({"bins": 2}, 4), ({"bins": 10, "signed_grid": True}, 10), ({"inputs": "image_flow"}, 2)],
)
def test_every_motion_channel_starts_with_a_filter(tmp_path, changes, channels):
    weights = {"conv_stem.weight": np.ones((2, 3, 3, 3), np.float32), "bn1.weight": np.ones(2, np.float32)}
    safetensors.numpy.save_file(weights, tmp_path / "w")
    fresh, model = {"params": {"motion_backbone": stem(channels)}}, dataclasses.replace(SMALL, **changes)
    params = with_imagenet_backbones(fresh, model, str(tmp_path / "w"))["params"]
    assert (np.abs(params["motion_backbone"]["conv_stem"]["conv"]["kernel"]) > 0.1).all()


def test_a_wrong_or_missing_file_names_the_fix(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "w")
    fresh = {"params": {"image_backbone": stem(3)}}
    with pytest.raises(InputError, match=r"has no conv_stem\.weight that fits mobilenetv2; set --config"):
        with_imagenet_backbones(fresh, SMALL, str(tmp_path / "w"))
    with pytest.raises(InputError, match=r"absent.*backbone_file"):
        with_imagenet_backbones(fresh, SMALL, str(tmp_path / "absent"))
