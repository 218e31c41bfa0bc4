"""EVIMO, with the paper's model and recipe (Table 1).

python train.py --config=configs/evimo.py          # or evimo.py:small, evimo.py:dcn
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "paper") -> ConfigDict:
    config = presets.named(preset)
    config.data.dir = "datasets/evimo"
    config.data.prepare_command = "python -m data_prep.evimo --download --raw=raw/evimo"
    config.data.update(crop=(256, 320), benchmark="evimo")
    config.loss.flow = "photometric"
    return config
