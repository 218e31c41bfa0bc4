"""DAVIS video with simulated events, with the paper's model and recipe. The paper does not use it.

python train.py --config=configs/davis.py          # or davis.py:small, davis.py:dcn
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "paper") -> ConfigDict:
    config = presets.named(preset)
    config.data.dir = "datasets/davis"
    config.data.prepare_command = "python -m data_prep.davis --raw=raw/davis"
    config.data.crop = (240, 416)
    config.loss.flow = "photometric"
    return config
