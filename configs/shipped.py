"""The recipe of the shipped weights: the fast model on the wide built-in scenes, for one large GPU.

python train.py --config=configs/shipped.py

To go on from the shipped weights, add --config.train.init_from=shipped, with a new seed and workdir.
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config() -> ConfigDict:
    config = presets.fast()
    config.data.update(scenes="wide", crop=(224, 320), max_objects=8)
    config.model.threshold = 0.7  # Even odds: unmatched queries weigh 0.4 in the loss, and 1 / 1.4 = 0.71.
    config.loss.flow_weight = 1.0
    config.train.update(steps=15_750, batch_size=64, learning_rate=2e-3, warmup_fraction=0.01)
    config.train.update(log_every=200, checkpoint_every=5_000, eval_every=10_000)
    return config
