"""Our own model, on the simple built-in scenes, with a recipe for two CPU cores.

python train.py --config=configs/fast.py
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config() -> ConfigDict:
    return presets.fast()
