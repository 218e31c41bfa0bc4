"""CDNet2014, with the paper's model and recipe (Table 5).

python train.py --config=configs/cdnet.py          # or cdnet.py:small, cdnet.py:dcn
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "paper") -> ConfigDict:
    config = presets.named(preset)
    config.data.dir = "datasets/cdnet"
    config.data.prepare_command = "python -m data_prep.cdnet --raw=raw/cdnet"
    config.data.crop = (240, 320)
    config.loss.flow = "photometric"
    return config
