"""ResNet-50 and MobileNetV2, each giving maps at strides 4, 8 and 16."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = ConvNorm(inputs, width)
        self.conv2 = ConvNorm(width, width, 3, stride)
        self.conv3 = ConvNorm(width, 4 * width)
        self.downsample = nn.Sequential()
        if inputs != 4 * width:
            self.downsample.append(ConvNorm(inputs, 4 * width, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv3(self.conv2(self.conv1(x).relu_()).relu_())
        return y.add_(self.downsample(x)).relu_()


class ResNet50(nn.Module):
    """The first three stages."""

    channels = (256, 512, 1024)

    def __init__(self, inputs: int) -> None:
        super().__init__()

        def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
            rest = [Bottleneck(4 * width, width) for _ in range(blocks - 1)]
            return nn.Sequential(Bottleneck(inputs, width, stride), *rest)

        self.conv1 = ConvNorm(inputs, 64, 7, 2)
        self.layer1 = stage(64, 64, 3, 1)
        self.layer2 = stage(256, 128, 4, 2)
        self.layer3 = stage(512, 256, 6, 2)

    def forward(self, x: Tensor) -> list[Tensor]:
        fine = self.layer1(F.max_pool2d(self.conv1(x).relu_(), 3, 2, 1))
        middle = self.layer2(fine)
        return [fine, middle, self.layer3(middle)]


class Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_dw = ConvNorm(inputs, inputs, 3, groups=inputs)
        self.conv_pw = ConvNorm(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv_pw(F.relu6(self.conv_dw(x), inplace=True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv_pw = ConvNorm(inputs, 6 * inputs)
        self.conv_dw = ConvNorm(6 * inputs, 6 * inputs, 3, stride, groups=6 * inputs)
        self.conv_pwl = ConvNorm(6 * inputs, outputs)
        self.residual = inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu6(self.conv_pw(x), inplace=True)
        y = self.conv_pwl(F.relu6(self.conv_dw(y), inplace=True))
        return x + y if self.residual else y


class MobileNetV2(nn.Module):
    """The stride-32 map is unfolded and joined to the stride-16 one."""

    channels = (24, 32, 96 + 80)

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv_stem = ConvNorm(inputs, 32, 3, 2)
        self.blocks = nn.ModuleList([nn.Sequential(Separable(32, 16))])
        before = 16
        for width, count, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
            rest = [InvertedResidual(width, width) for _ in range(count - 1)]
            self.blocks.append(nn.Sequential(InvertedResidual(before, width, stride), *rest))
            before = width

    def forward(self, x: Tensor) -> list[Tensor]:
        x, ends = F.relu6(self.conv_stem(x), inplace=True), []
        for stage in self.blocks:
            x = stage(x)
            ends.append(x)
        batch, _, height, width = x.shape
        # Unlike `pixel_shuffle`, the place in each 2x2 square is the slow axis of the channels.
        squares = x.unflatten(1, (2, 2, -1)).permute(0, 4, 1, 5, 2, 3)
        unfolded = squares.reshape(batch, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
        coarse = ends[4]
        return [ends[1], ends[2], torch.cat([coarse, unfolded[..., : coarse.shape[2], : coarse.shape[3]]], 1)]
