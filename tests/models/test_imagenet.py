import numpy as np
import pytest
import safetensors.numpy

from evinsmos_jax import InputError
from evinsmos_jax.models.imagenet import with_imagenet_backbones


def stem(channels):
    layer = {"conv": {"kernel": np.zeros((3, 3, channels, 2))}, "norm": {"scale": np.zeros(2)}}
    return {"conv_stem": layer}


def test_timms_arrays_are_transposed_and_the_stem_is_spread_over_the_bins(tmp_path):
    weight = np.arange(54, dtype=np.float32).reshape(2, 3, 3, 3)
    safetensors.numpy.save_file(
        {"conv_stem.weight": weight, "bn1.weight": np.float32([5, 6])}, tmp_path / "w"
    )
    fresh = {"params": {"image_backbone": stem(3), "motion_backbone": stem(10), "decoder": {"bias": 7}}}
    params = with_imagenet_backbones(fresh, "mobilenetv2", str(tmp_path / "w"))["params"]
    assert params["image_backbone"]["conv_stem"]["conv"]["kernel"][0, 2, 1, 1] == weight[1, 1, 0, 2]
    assert params["motion_backbone"]["conv_stem"]["conv"]["kernel"][0, 2, 4, 1] == pytest.approx(
        0.3 * weight[1, 1, 0, 2]
    )
    assert params["motion_backbone"]["conv_stem"]["norm"]["scale"].tolist() == [5, 6]
    assert params["decoder"] == {"bias": 7}


def test_a_wrong_or_missing_file_names_the_fix(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "w")
    fresh = {"params": {"image_backbone": stem(3)}}
    with pytest.raises(InputError, match=r"has no conv_stem\.weight that fits mobilenetv2; set --config"):
        with_imagenet_backbones(fresh, "mobilenetv2", str(tmp_path / "w"))
    with pytest.raises(InputError, match=r"absent.*backbone_file"):
        with_imagenet_backbones(fresh, "mobilenetv2", str(tmp_path / "absent"))
