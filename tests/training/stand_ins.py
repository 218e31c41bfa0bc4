"""A network and a backbone that compile in seconds, and a run small enough to repeat many times."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from evinsmos_jax import presets
from evinsmos_jax.data.batch import Batch
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.layers import BatchNorm, ConvNorm, dense
from evinsmos_jax.models.outputs import Outputs
from evinsmos_jax.sampling import average_pool
from tests.tiny import TINY

WIDTH = 4032
"""No real test model is this wide, so no cache takes the stand-in for one."""
SIZE = (32, 48)
REAL_BUILD = network.build


class Network(nn.Module):
    """One layer on each 4x4 cell, with batch norm."""

    config: ModelConfig

    @nn.compact
    def __call__(self, image, motion, flow=False):
        x = average_pool(jnp.concatenate([image[:, 0] / 255, motion[:, 0]], axis=-1), 4)
        x = jnp.tanh(
            BatchNorm(self.config.pretrained, name="norm")(ConvNorm(8, 1, frozen=True, name="cells")(x))
        )
        queries = self.param("queries", nn.initializers.normal(1), (self.config.queries, 8))
        return Outputs(
            moving_logits=(x.mean(axis=(1, 2)) @ queries.T)[None],
            mask_logits=jnp.einsum("bhwc,qc->bqhw", x, queries)[None],
            stride=4,
            flows=(dense(x, 2, "flow"),) if flow else (),
        )


def build(config, *options):
    return Network(config) if config.width == WIDTH else REAL_BUILD(config, *options)


class Backbone(nn.Module):
    """Three convolutions in place of `models.backbones.backbone`."""

    kind: str
    frozen: bool

    @nn.compact
    def __call__(self, x):
        levels = []
        for level, stride in enumerate((4, 2, 2)):
            x = ConvNorm(8, 3, stride, frozen=self.frozen, name=f"level{level}")(x)
            levels.append(x)
        return levels


def backbone(kind, frozen, name):
    return Backbone(kind, frozen, name=name)


def options(dataset, **changes):
    """The command line of a stand-in run. `changes` have `__` for each dot."""
    values = {"model__width": WIDTH, "model__queries": 3, "model__pretrained": False, "data__dir": dataset}
    values |= {"data__workers": 0, "train__steps": 12, "train__batch_size": 4, "train__learning_rate": 0.02}
    values |= {"train__log_every": 2, "train__checkpoint_every": 4, "train__eval_frames": 0}
    return [f"--config.{key.replace('__', '.')}={value}" for key, value in (values | changes).items()]


def tiny_paper_config():
    """With every loss, and batch norm trained throughout. Its feed-forward width is no other test's."""
    config = presets.paper()
    config.model.update(dataclasses.asdict(ModelConfig(**TINY | {"feedforward": 24})))
    config.data.max_objects, config.loss.flow = 3, "both"
    config.train.update(batch_size=4, clip_norm=0.0)
    return config


def random_batch(clips=4, frames=1, size=SIZE):
    """Clips differ in brightness and in their number of objects, so that no device's mean is the whole's."""
    random = np.random.default_rng(0)
    labels = np.zeros((clips, *size), np.uint8)
    for clip in range(clips):
        for number in range(1, clip % 4 + 1):
            labels[clip, 8 * number - 6 : 8 * number, 3 * clip : 3 * clip + 9 * number] = number
        labels[clip, :, size[1] - clip :] = 255
    gain = np.linspace(0.3, 1, clips).reshape(-1, 1, 1, 1, 1)
    flow = random.normal(size=(clips, *size, 2)).astype(np.float32)
    flow[0, :10] = np.nan
    return Batch(
        image=(gain * random.integers(256, size=(clips, frames, *size, 3))).astype(np.uint8),
        motion=random.poisson(0.2 * gain, (clips, frames, *size, 10)).astype(np.float32),
        labels=labels,
        flow=flow,
        grey_pair=random.integers(256, size=(clips, 2, *size), dtype=np.uint8),
    )


def shared_between(devices, batch):
    return jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), batch)


def gradient_of(state):
    """After one step, Adam's first moment is a tenth of the gradient."""
    return 10 * vector(jax.device_get(state.optimizer.mu).unpack())


def vector(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
