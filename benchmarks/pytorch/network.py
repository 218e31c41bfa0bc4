"""The paper's network (Fig. 2) for an image and events, in the four stages of its Table 6."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch.backbones import MobileNetV2, ResNet50
from benchmarks.pytorch.cross_modal import CrossModalAttention, EventMaskEncoder
from benchmarks.pytorch.decoders import FlowHead, MaskDecoder, MotionClassifier
from evinsmos_jax.models.config import ModelConfig

STRIDE = 4


class Outputs(NamedTuple):
    """What the losses read, in float32. Maps are at `STRIDE`, and cover the padding too."""

    mask_logits: Tensor
    moving_logits: Tensor
    flow: Tensor
    embeddings: Tensor
    """[B, K, 2, cells at stride 16, D]: texture, then motion."""
    temperature: Tensor


def pad(x: Tensor, multiple: int = 16, value: float = 0) -> Tensor:
    return F.pad(x, (0, -x.shape[-1] % multiple, 0, -x.shape[-2] % multiple), value=value)


def to_input_size(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(maps, scale_factor=STRIDE, mode="bilinear")[..., : size[0], : size[1]]


class Network(nn.Module):
    """Takes uint8 images and raw grids, with channels before rows and columns as usual in PyTorch."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        backbone, width = ResNet50 if config.backbone == "resnet50" else MobileNetV2, config.width
        self.threshold, self.pretrained = config.threshold, config.pretrained
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), False)
        self.register_buffer("deviation", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), False)
        self.image_backbone, self.motion_backbone = backbone(3), backbone(2 * config.bins)
        self.event_mask = EventMaskEncoder(width // 2)
        self.fusion = nn.ModuleList(
            CrossModalAttention(channels, width, heads)
            for channels, heads in zip(backbone.channels, config.attention_heads, strict=True)
        )
        self.motion_classifier = MotionClassifier(
            width, config.queries, config.decoder_layers, config.feedforward
        )
        self.mask_decoder, self.flow_head = MaskDecoder(width), FlowHead(width)
        self.texture_projection, self.motion_projection = (nn.Linear(width // 2, 64) for _ in range(2))
        self.log_temperature = nn.Parameter(torch.zeros(1))

    def train(self, mode: bool = True) -> Self:
        """Batch norm stays frozen in a pretrained image backbone."""
        super().train(mode)
        for module in self.image_backbone.modules():
            if self.pretrained and isinstance(module, nn.BatchNorm2d):
                module.eval().requires_grad_(False)
        return self

    def encode(self, image: Tensor, grid: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return (
            self.image_backbone(pad((image - self.mean) / self.deviation)),
            self.motion_backbone(pad(grid.clamp_max(16).log1p())),
        )

    def fuse(
        self, images: list[Tensor], events: list[Tensor], grid: Tensor, frames: int = 1
    ) -> tuple[list[Tensor], ...]:
        """Of each run of `frames` rows, all go through the coarsest level, and the first through the rest."""
        mask, textures, motions = self.event_mask(pad((grid.amax(1, keepdim=True) > 0).float())), [], []
        for level, (attention, step) in enumerate(zip(self.fusion, (frames, frames, 1), strict=True)):
            mask = F.avg_pool2d(mask, 2) if level else mask
            texture, motion = attention(images[level][::step], events[level][::step], mask[::step])
            textures.append(texture)
            motions.append(motion)
        return textures, motions

    def decode(self, textures: list[Tensor], motions: list[Tensor]) -> tuple[Tensor, Tensor]:
        moving_logits, embeddings = self.motion_classifier(motions[-1])
        return self.mask_decoder(textures, embeddings).float(), moving_logits

    def output(self, mask_logits: Tensor, moving_logits: Tensor, size: tuple[int, ...]) -> tuple[Tensor, ...]:
        """Eq. 9: every query's score, and the label map."""
        logits, moving = to_input_size(mask_logits, size), moving_logits.sigmoid()
        inside = logits > 0
        probability = logits.sigmoid() * inside
        claim, query = (probability * (moving * (moving > self.threshold))[..., None, None]).max(1)
        scores = moving * probability.sum((2, 3)) / inside.sum((2, 3)).clamp_min(1)
        return scores, ((query + 1) * (claim > 0)).to(torch.uint8)

    def infer(self, image: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Mask and moving logits of single frames. Nothing moves in a frame without events."""
        mask_logits, moving_logits = self.decode(*self.fuse(*self.encode(image, grid), grid))
        return mask_logits, moving_logits.masked_fill(grid.amax((1, 2, 3))[:, None] <= 0, -1e4)

    def forward(self, image: Tensor, grid: Tensor, frames: int) -> Outputs:
        """For training. Each run of `frames` rows is a clip, whose first frame alone is decoded."""
        textures, motions = self.fuse(*self.encode(image, grid), grid, frames)
        projected = [
            self.texture_projection(textures[-1].flatten(2).mT),
            self.motion_projection(motions[-1].flatten(2).mT),
        ]
        textures[-1], motions[-1] = textures[-1][::frames], motions[-1][::frames]
        return Outputs(
            *self.decode(textures, motions),
            flow=self.flow_head(motions).float(),
            embeddings=torch.stack(projected, 1).unflatten(0, (-1, frames)).float(),
            temperature=0.01 + 0.06 * self.log_temperature.exp(),
        )
