"""The mask decoder, the motion classifier and the flow head."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvGroupNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False), nn.GroupNorm(32, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu_()


class FeaturePyramid(nn.Module):
    """`widths` are those of the coarsest lateral and of the three outputs, from coarse to fine."""

    def __init__(self, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.level2, self.level1, self.level0 = (ConvGroupNorm(*pair) for pair in itertools.pairwise(widths))
        self.lateral2, self.lateral1, self.lateral0 = (nn.Conv2d(inputs, width, 1) for width in widths[:3])

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        x = self.level2(self.lateral2(coarse))
        x = self.level1(self.lateral1(middle) + F.interpolate(x, scale_factor=2))
        return self.level0(self.lateral0(fine) + F.interpolate(x, scale_factor=2))


class MaskDecoder(nn.Module):
    """Eq. 7."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pyramid = FeaturePyramid(width // 2, (width,) * 4)
        self.embedding = nn.Conv2d(width, width, 3, 1, 1)

    def forward(self, textures: list[Tensor], embeddings: Tensor) -> Tensor:
        return torch.einsum("bqc,bchw->bqhw", embeddings, self.embedding(self.pyramid(*textures)))


class FlowHead(nn.Module):
    """The paper's FFE: flow at stride 4, in input pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pyramid = FeaturePyramid(width // 2, (224, 256, 192, 96))
        self.flow_delta = nn.Conv2d(96, 2, 1)

    def forward(self, motions: list[Tensor]) -> Tensor:
        return 4 * self.flow_delta(self.pyramid(*motions))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.query(queries), self.key(keys), self.value(values)
        query, key, value = (x.unflatten(2, (8, -1)).transpose(1, 2) for x in projected)
        return self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


def perceptron(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        if i:
            layers.add_module(f"relu{i}", nn.ReLU())
        layers.add_module(f"layer{i}", nn.Linear(inputs, outputs))
    return layers


class DecoderLayer(nn.Module):
    """One layer of DETR's decoder."""

    def __init__(self, width: int, feedforward: int) -> None:
        super().__init__()
        self.self_attention, self.cross_attention = Attention(width), Attention(width)
        self.feedforward = perceptron(width, feedforward, width)
        self.self_norm, self.cross_norm, self.feedforward_norm = (nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tensor, queries: Tensor, keys: Tensor, memory: Tensor) -> Tensor:
        placed = x + queries
        x = self.self_norm(x + self.self_attention(placed, placed, x))
        x = self.cross_norm(x + self.cross_attention(x + queries, keys, memory))
        return self.feedforward_norm(x + self.feedforward(x))


def sine_positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """For each cell: the sines of its row, those of its column, then the cosines likewise."""
    frequencies = torch.exp(torch.arange(channels // 4, device=device) * (-math.log(10_000) * 4 / channels))
    rows, columns = (
        torch.arange(1, side + 1, device=device)[:, None] * (2 * math.pi / side) * frequencies
        for side in (height, width)
    )
    angles = torch.cat([rows[:, None].expand(-1, width, -1), columns.expand(height, -1, -1)], -1)
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(0, 1)


class MotionClassifier(nn.Module):
    """Gives each query's log-odds of moving, and its motion embedding."""

    def __init__(self, width: int, queries: int, layers: int, feedforward: int) -> None:
        super().__init__()
        self.memory = nn.Linear(width // 2, width)
        self.queries = nn.Parameter(torch.randn(queries, width))
        self.layers = nn.ModuleList(DecoderLayer(width, feedforward) for _ in range(layers))
        self.score, self.embedding = nn.Linear(width, 2), perceptron(width, width, width, width)

    def forward(self, motion: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.memory(motion.flatten(2).mT)
        batch, _, width = memory.shape
        keys = memory + sine_positions(motion.shape[2], motion.shape[3], width, motion.device)
        x = self.queries.new_zeros(batch, *self.queries.shape)
        for layer in self.layers:
            x = layer(x, self.queries, keys, memory)
        scores = self.score(x).float()
        return scores[..., 1] - scores[..., 0], self.embedding(x) / math.sqrt(width)
