"""The paper's network (Fig. 2), with the switches of its Table 3."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from evinsmos_jax.models import preprocessing
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.layers import dense, split_dense
from evinsmos_jax.models.outputs import Outputs
from evinsmos_jax.models.paper.backbones import backbone
from evinsmos_jax.models.paper.cross_modal import CrossModalAttention, EventMaskEncoder
from evinsmos_jax.models.paper.decoders import FlowHead, MaskDecoder, MotionClassifier
from evinsmos_jax.sampling import average_pool, pad_to_multiple

EMBEDDING_SIZE = 64


class PaperNetwork(nn.Module):
    """Encodes all K frames of each clip and decodes the first."""

    config: ModelConfig
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    """Keep only the inputs of each backbone and CMA level, and run them again for the gradient."""

    @nn.compact
    def __call__(
        self, image: UInt8[Array, "B K H W 3"], motion: Float[Array, "B K H W C"], flow: bool = False
    ) -> Outputs:
        config, (clips, frames) = self.config, image.shape[:2]
        image, motion = (x.reshape(clips * frames, *x.shape[2:]) for x in (image, motion))
        textures, motions = self._fuse(*self._encode(image, motion), motion, frames)

        projections = {"texture_projection": textures[-1], "motion_projection": motions[-1]}
        embeddings = jnp.stack([dense(x, EMBEDDING_SIZE, name) for name, x in projections.items()], axis=1)

        textures[-1], motions[-1] = textures[-1][::frames], motions[-1][::frames]
        moving_logits, motion_embeddings = MotionClassifier(
            config.width, config.queries, config.decoder_layers, config.feedforward, name="motion_classifier"
        )(motions[-1])
        return Outputs(
            moving_logits=moving_logits[None],
            mask_logits=MaskDecoder(name="mask_decoder")(textures, motion_embeddings)[None],
            stride=4,
            flows=(FlowHead(name="flow_head")(motions),) if flow else (),
            embeddings=embeddings.reshape(clips, frames, *embeddings.shape[1:]).astype(jnp.float32),
            temperature=0.01 + 0.06 * jnp.exp(self.param("log_temperature", nn.initializers.zeros, (1,))[0]),
        )

    @nn.nowrap
    def _encode(self, image: Array, motion: Array) -> tuple[list[Array], list[Array]]:
        """The paper's f_I and f_E. A model of one modality has one backbone."""
        config = self.config

        def encode(x: Array, name: str) -> list[Array]:
            frozen = config.pretrained and name == "image_backbone"
            x = pad_to_multiple(x.astype(self.dtype), 16)
            return self._stage(backbone(config.backbone, frozen, name), x)

        if config.inputs == "two_images":
            both = encode(preprocessing.normalise_image(jnp.concatenate([image, motion])), "image_backbone")
            return [x[: len(image)] for x in both], [x[len(image) :] for x in both]
        encoded = []
        if config.inputs != "events":
            encoded.append(encode(preprocessing.normalise_image(image), "image_backbone"))
        if config.inputs == "image_flow":
            encoded.append(encode(preprocessing.compress(motion), "motion_backbone"))
        elif config.inputs != "image":
            encoded.append(encode(preprocessing.compress_grid(motion, config.signed_grid), "motion_backbone"))
        return encoded[0], encoded[-1]

    @nn.nowrap
    def _fuse(
        self, images: list[Array], events: list[Array], grid: Array, frames: int = 1
    ) -> tuple[list[Array], list[Array]]:
        """The paper's f_T and f_M at each level. Of a clip's later frames, only the coarsest is needed."""
        config, mask = self.config, None
        if config.attention != "none" and config.reads_events:
            mask = pad_to_multiple(preprocessing.event_mask(grid).astype(self.dtype), 16)
            mask = EventMaskEncoder(config.width // 2, name="event_mask")(mask)
        fused = []
        for level, (image, event) in enumerate(zip(images, events, strict=True)):
            name, step = f"fusion{level}", 1 if level == len(images) - 1 else frames
            if config.attention == "none":
                joined = image if image is event else jnp.concatenate([image, event], axis=-1)
                fused.append(split_dense(joined[::step], config.width, name))
            else:
                attention = CrossModalAttention(
                    config.width, config.attention_heads[level], config.attention, name=name
                )
                pooled = None if mask is None else average_pool(mask[::step], 2**level)
                fused.append(self._stage(attention, image[::step], event[::step], pooled))
        return [texture for texture, _ in fused], [motion for _, motion in fused]

    @nn.nowrap
    def _stage(self, module: nn.Module, *inputs: Array | None) -> Any:
        return nn.remat(lambda stage, *args: stage(*args))(module, *inputs) if self.remat else module(*inputs)
