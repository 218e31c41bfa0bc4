"""The fast model against the paper's small one: half an hour each on two cores, on the same simple scenes.

python train.py --config=configs/half_hour.py:fast      # or half_hour.py:small
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets
from evinsmos_jax.errors import check_choice


def get_config(preset: str = "fast") -> ConfigDict:
    check_choice("the model", preset, ("fast", "small"))
    config = presets.named(preset)
    config.train.update(steps=5_400, checkpoint_every=2_000, eval_every=10_000, eval_frames=300)
    if preset == "small":  # From ImageNet. The flow head and the second frame cost more than they give.
        config.model.flow_head = False
        config.data.update(crop=(96, 128), frames=1, max_objects=3)
        config.train.update(batch_size=4, learning_rate=1e-3)
    return config
