"""The proposal network: light convolutions over every pixel, and small templates slid over them.

It has two heads. The fine one has cells of 8 px, for objects of 24 to 48 px. The coarse one has
cells of 16 px and sees objects twice as large in twice the detail.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRIDES = (8, 16)  # of the two heads
SIDE = 5  # of a template, in cells
SIZES = (3.0, 3.75, 4.75)  # an example's longer side on its template, in cells


def layer(
    inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def fold_batch_norms(model: nn.Module) -> None:
    for each in list(model.modules()):
        if isinstance(each, nn.Sequential) and isinstance(each[1], nn.BatchNorm2d):
            each[0] = nn.utils.fuse_conv_bn_eval(cast(nn.Conv2d, each[0]), each[1])
            each[1] = nn.Identity()


def unit(x: Tensor, axis: int = 1) -> Tensor:
    """Scaled to unit length. The sum is in FP32, since it would overflow FP16."""
    return x * torch.rsqrt(x.float().square().sum(axis, keepdim=True) + 1e-3).to(x.dtype)


class HalvingBlock(nn.Module):
    """Halves the resolution. Gives cells for a frame, or a template for an example."""

    def __init__(self, inputs: int, channels: int, depth: int) -> None:
        super().__init__()
        self.down = layer(inputs, channels, kernel=4, stride=2)
        self.mix = layer(channels, channels, kernel=3)
        self.project = nn.Conv2d(channels, depth, 1)
        self.study = nn.Conv2d(channels + 1, 64, 3, padding=1)
        self.adjust = nn.Conv2d(64, depth + 1, 1)
        self.tune = nn.Sequential(nn.Linear(64 + 2, 32), nn.ReLU(), nn.Linear(32, 2))
        for last in (self.adjust, self.tune[-1]):
            for tensor in last.parameters():
                nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return x + self.mix(x)

    def cells(self, x: Tensor) -> Tensor:
        return unit(self.project(x))

    def template(self, x: Tensor, cover: Tensor) -> Tensor:
        """[T, depth * SIDE * SIDE + 1]: a kernel that gives logits, then its bias.

        `cover` is the share of each cell that lies on the example.
        """
        seen = F.relu(self.study(torch.cat([x, cover], 1)))
        change = self.adjust(seen)  # of each cell's weight, then of its features
        weights = (cover + 0.02) * torch.sigmoid(change[:, :1])
        weights = weights / weights.sum((2, 3), keepdim=True)
        kernel = unit(self.project(x) + change[:, 1:]) * weights
        plainness = kernel.sum((2, 3)).square().sum(1, keepdim=True)  # 1 if its cells are alike
        traits = torch.cat([(seen * weights).sum((2, 3)), cover.mean((2, 3)), plainness], 1)
        gain, bias = self.tune(traits).split(1, 1)
        return torch.cat([kernel.flatten(1) * (24 + 8 * gain), 3 * bias - 15], 1)


class ProposalNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depth = 3 * width // 4
        self.stem = layer(3, width // 2, kernel=6, stride=4)
        self.fine = HalvingBlock(width // 2, self.depth, self.depth)
        self.coarse = HalvingBlock(self.depth, 2 * self.depth, self.depth)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """[N, 3, H, W] around 0, to each head's cells."""
        fine = self.fine(self.stem(pixels))
        return [self.fine.cells(fine), self.coarse.cells(self.coarse(fine))]

    def templates(self, pixels: Tensor, mask: Tensor, head: int) -> Tensor:
        x = self.fine(self.stem(pixels))
        cover = F.avg_pool2d(mask, STRIDES[head])
        if head == 0:
            return self.fine.template(x, cover)
        return self.coarse.template(self.coarse(x), cover)


def slide(cells: Tensor, templates: Tensor) -> Tensor:
    """The joint: logits [N, T, H, W], each of the template centred on that cell."""
    kernels = templates[:, :-1].unflatten(1, (-1, SIDE, SIDE))
    return F.conv2d(cells, kernels, templates[:, -1], padding=SIDE // 2)


def slide_by_rows(cells: Tensor, templates: Tensor) -> Tensor:
    """`slide` for one frame, as a product: TensorRT refuses a varying number of kernels.

    Each row of each template meets the map once, and the five results are added with a shift.
    """
    _, depth, height, width = cells.shape
    padded = F.pad(cells, [SIDE // 2] * 4)
    strips = torch.cat([padded[..., n : n + width] for n in range(SIDE)], 1)
    kernels = templates[:, :-1].unflatten(1, (depth, SIDE, SIDE)).permute(2, 0, 3, 1)
    partial = kernels.reshape(-1, SIDE * depth) @ strips.reshape(SIDE * depth, -1)
    partial = partial.reshape(SIDE, -1, height + SIDE - 1, width)
    logits = templates[:, -1:, None]
    for n in range(SIDE):
        logits = logits + partial[n : n + 1, :, n : n + height]
    return logits


def peak_weights(logits: Tensor) -> Tensor:
    """For the cells around each peak, [N, cells]. Their weighted mean is the sub-cell centre.

    Training teaches the network to peak so that this mean lands on the object's centre.
    """
    return (logits / 2).softmax(1)
