"""EV-UAV: the shipped weights, fine-tuned on real events of tiny drones, with a recipe for two CPU cores.

python train.py --config=configs/evuav.py

It takes under 20 minutes. docs/model-card.md has its score.
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config() -> ConfigDict:
    config = presets.fast()
    config.data.update(dir="datasets/evuav", prepare_command="python -m data_prep.evuav --raw=raw/evuav")
    config.data.update(crop=(96, 128), scale=(1.0, 1.0), colour_jitter=False, crops_at_events=0.9)
    config.train.update(init_from="shipped", freeze_norms=True)
    config.train.update(steps=2_400, batch_size=8, learning_rate=5e-4, eval_every=10_000)
    config.loss.unmatched_weight = 1.0  # A false object holds many events, and so costs as much as a miss.
    return config
