"""Cross-modal masked attention (CMA, Eq. 2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.pytorch.backbones import ConvNorm


def depthwise(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of a map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class AttentionBlock(nn.Module):
    """Attention between channels, then a gated depthwise feed-forward."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        hidden = int(2.66 * channels)
        self.heads = heads
        self.query_norm, self.context_norm, self.feedforward_norm = (ChannelNorm(channels) for _ in range(3))
        self.query, self.key, self.value = (depthwise(channels) for _ in range(3))
        self.log_temperature = nn.Parameter(torch.zeros(heads))
        self.out = nn.Conv2d(channels, channels, 1)
        self.gate, self.signal = (nn.Conv2d(channels, hidden, 1) for _ in range(2))
        self.gate_depthwise, self.signal_depthwise = depthwise(hidden), depthwise(hidden)
        self.feedforward_out = nn.Conv2d(hidden, channels, 1)

    def forward(self, queries: Tensor, context: Tensor, residual: Tensor) -> Tensor:
        context = self.context_norm(context)
        maps = self.query(self.query_norm(queries)), self.key(context), self.value(context)
        query, key, value = (x.flatten(2).unflatten(1, (self.heads, -1)) for x in maps)
        # The fused attention kernels are for short vectors, and these are as long as the map has pixels.
        # Dividing the small product by the lengths spares two passes over the maps.
        query_length, key_length = (
            torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32).clamp_min(1e-6)
            for x in (query, key)
        )
        cosines = query @ key.mT / (query_length * key_length.mT)
        weights = torch.softmax(cosines / self.log_temperature.exp()[:, None, None], -1)
        attended = (value.mT @ weights.mT).transpose(1, 2).flatten(2)
        # As a convolution, PyTorch 2.13's frozen CPU compiler adds this into `residual` in place, which
        # spoils that map for the other block.
        mixed = F.linear(attended, self.out.weight.flatten(1), self.out.bias)
        x = residual + mixed.unflatten(1, queries.shape[2:]).permute(0, 3, 1, 2)

        normed = self.feedforward_norm(x)
        gate, signal = self.gate_depthwise(self.gate(normed)), self.signal_depthwise(self.signal(normed))
        return x + self.feedforward_out(F.gelu(gate) * signal)


class Projection(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.out = ConvNorm(inputs, hidden, 3), nn.Conv2d(hidden, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x).relu_())


class EventMaskEncoder(nn.Module):
    """The paper's f_EM, at stride 4."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 8, 3, 2, 1, bias=False)
        self.second = nn.Conv2d(8, 16, 3, 2, 1, bias=False)
        self.third = nn.Conv2d(16, channels, 3, 1, 1)

    def forward(self, mask: Tensor) -> Tensor:
        return 1 + self.third(self.second(self.first(mask).relu_()).relu_())


class CrossModalAttention(nn.Module):
    """One level, from the two backbones' maps to f_T and f_M."""

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.image, self.events = (Projection(inputs, width, width // 2) for _ in range(2))
        self.texture, self.motion = (AttentionBlock(width // 2, heads) for _ in range(2))
        self.fuse = Projection(width, width, width)

    def forward(self, image: Tensor, events: Tensor, event_mask: Tensor) -> tuple[Tensor, ...]:
        image, events = self.image(image), self.events(events)
        masked = events * event_mask
        both = torch.cat([self.texture(image, masked, image), self.motion(masked, image, events)], 1)
        return self.fuse(both).chunk(2, 1)
