"""EKubric, with the paper's model and recipe (Table 2).

python train.py --config=configs/ekubric.py          # or ekubric.py:small, ekubric.py:dcn
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "paper") -> ConfigDict:
    config = presets.named(preset)
    config.data.dir = "datasets/ekubric"
    config.data.prepare_command = "python -m data_prep.ekubric --raw=raw/ekubric"
    config.data.update(crop=(540, 960), max_objects=24, benchmark="ekubric")
    config.model.queries = 100
    return config
