"""The paper's small model on CDNet2014, with a recipe for two CPU cores.

python train.py --config=configs/cdnet_quick.py
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config() -> ConfigDict:
    config = presets.small()
    config.data.update(dir="datasets/cdnet", prepare_command="python -m data_prep.cdnet --raw=CDNET2014")
    config.data.update(crop=(192, 256), scale=(0.8, 1.25), frames=1)
    config.model.flow_head = False
    config.train.update(steps=600, batch_size=2, learning_rate=5e-4)
    config.train.update(checkpoint_every=200, eval_every=600, eval_frames=64)
    return config
