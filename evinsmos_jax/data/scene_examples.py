"""Built-in scenes that training never sees, as examples to score."""

from collections.abc import Sequence

import jax
import numpy as np

from evinsmos_jax.data.batch import Example
from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.inputs import motion_input
from evinsmos_jax.scenes.capture import Capture, record
from evinsmos_jax.scenes.kinds import scene_kind
from evinsmos_jax.scenes.seeds import held_out_key, held_out_textures

_record = jax.jit(record, static_argnums=(2, 3, 4, 5))


def scene_examples(
    kind: str, size: tuple[int, int], model: ModelConfig, count: int, protocol: Protocol = NO_PROTOCOL
) -> Sequence[Example]:
    """The first frames of `count` scenes, each made when it is asked for."""
    return _SceneExamples(kind, (size[0], size[1]), model, count, protocol)


class _SceneExamples(Sequence):
    def __init__(
        self, name: str, size: tuple[int, int], model: ModelConfig, count: int, protocol: Protocol
    ) -> None:
        self._name, self._kind, self._model = name, scene_kind(name), model
        self._size, self._count, self._protocol = size, count, protocol
        self._atlas = held_out_textures(self._kind)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Example:  # type: ignore[override]
        index, model = range(self._count)[index], self._model
        windows = _record(held_out_key(index), self._atlas, self._kind, self._size, 1, model.bins)
        seen = Capture._make(field[0] for field in jax.device_get(windows))
        image = np.asarray(seen.image if model.needs_image else seen.image * ~seen.image_is_lost)
        # The true flow would give the answer away, so it is left to be estimated, as on a dataset.
        motion = motion_input(model, image, grid=lambda: seen.grid, next_image=lambda: seen.next_image)
        labels, flow = np.asarray(seen.labels), np.asarray(seen.flow)
        return Example(
            self._name, "scenes", index, image, np.asarray(motion, np.float32), labels, flow, self._protocol
        )
