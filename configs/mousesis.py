"""MouseSIS at 320x180, with the paper's model and recipe. The paper does not use it.

python train.py --config=configs/mousesis.py          # or mousesis.py:small, mousesis.py:dcn
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "paper") -> ConfigDict:
    config = presets.named(preset)
    config.data.dir = "datasets/mousesis"
    config.data.prepare_command = "python -m data_prep.mousesis --quarter-size --raw=raw/mousesis"
    config.data.update(crop=(176, 320), benchmark="mousesis_quarter")
    config.loss.flow = "photometric"
    return config
