"""The paper's main claim on the built-in scenes: one small model and one recipe, with each choice of inputs.

python train.py --config=configs/inputs.py:image_events      # or events, two_images, image
"""

from ml_collections import ConfigDict

from evinsmos_jax import presets


def get_config(inputs: str = "image_events") -> ConfigDict:
    config = presets.small()
    config.model.update(inputs=inputs, pretrained=False)
    config.data.update(crop=(96, 128), frames=1, max_objects=3)
    config.train.update(steps=500, batch_size=64, learning_rate=1e-3, eval_frames=300)
    return config
