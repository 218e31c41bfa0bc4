"""CDNet2014 with recipes for two CPU cores, each some minutes long on one video.

python train.py --config=configs/cdnet_quick.py         # the paper's small model, from ImageNet
python train.py --config=configs/cdnet_quick.py:fast    # the shipped weights, fine-tuned
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(preset: str = "small") -> ConfigDict:
    config = presets.named(preset)
    config.data.update(dir="datasets/cdnet", prepare_command="python -m data_prep.cdnet --raw=raw/cdnet")
    config.data.update(crop=(192, 256), scale=(0.8, 1.25), frames=1)
    config.train.update(steps=600, batch_size=2, learning_rate=5e-4)
    config.train.update(checkpoint_every=200, eval_every=600, eval_frames=64)
    if preset == "fast":
        config.train.init_from = "shipped"
    else:
        config.model.flow_head = False
    return config
