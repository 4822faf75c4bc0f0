"""The verifier: is this crop that example, and how is it shifted, stretched and turned?

A crop is embedded once. Its joint with an example is light: each of the example's cells is
compared with the crop's cells nearby, in shape and in colour, and a small head reads the result.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jnn_deploy.models.finder.proposal import unit
from jnn_deploy.models.resnet import ResNet

CROP = 80  # pixels
WINDOW = 64  # the middle of a crop, which a well-placed object spans
HUES = 32  # learned colour bins
CONTEXT = 8  # learned numbers that describe each cell of an example to the head
_GRID = CROP // 8  # fine cells along a side
_HIDDEN = 48  # the head's features for each cell


class Embedding(NamedTuple):
    fine: Tensor  # [N, 100, D], of unit length
    deep: Tensor  # [N, 25, D], of unit length
    colour: Tensor  # [N, 100, 32 + 3]: each cell's share of some hues, and its mean colour
    tone: Tensor  # [N, 2]: the logarithms of brightness and contrast


class Verifier(nn.Module):
    near_fine: Tensor  # indices of each fine cell's 5x5 neighbours
    near_deep: Tensor  # indices of each deep cell's 3x3 neighbours
    offsets: Tensor  # [25, 2]: the x and y of those 5x5, as shares of the window
    basis: Tensor  # [4, 100]: each cell's 1, x, y and xy
    opponents: Tensor  # from RGB to brightness, red-green and yellow-blue

    def __init__(self, width: int, corners: bool) -> None:
        super().__init__()
        self.backbone = ResNet(width)
        self.project = nn.Conv2d(4 * width, 4 * width, 1)
        self.middle = nn.Conv2d(2 * width, 2 * width, 1)
        self.detail = nn.Conv2d(width, 2 * width, 2, stride=2, bias=False)
        self.hues = nn.Conv2d(3, HUES, 1)
        self.study = nn.Conv2d(2 * width + 1, 32, 3, padding=1)
        self.study_deep = nn.Linear(4 * width, 32)
        self.context = nn.Conv2d(32, 1 + CONTEXT, 1)
        # The sums below have a term for each part that `compare` concatenates.
        self.cell_in = nn.Linear(25 + 9 + 4 + 9 + 2 + CONTEXT, _HIDDEN)
        self.local = nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1)
        self.wide = nn.Conv2d(_HIDDEN, 64, 4, stride=2, padding=1)
        self.layout = nn.Linear(64 * 25, 64)
        self.head = nn.Sequential(
            nn.Linear(64 + 64 + 2 * _HIDDEN + 6 + 6 + 5, 128), nn.ReLU(), nn.Linear(128, 6)
        )
        self.plain = nn.Linear(6, 1)
        self.fit = nn.Linear(6, 5, bias=False)
        self.skew = nn.Linear(128 + 8, 3) if corners else None
        if self.skew is not None:
            for tensor in self.skew.parameters():
                nn.init.zeros_(tensor)
        self._register_constants()

    def _register_constants(self) -> None:
        steps = torch.arange(-2.0, 3.0)
        across = (torch.arange(_GRID) - (_GRID - 1) / 2) / 8
        y, x = (axis.flatten() for axis in torch.meshgrid(across, across, indexing="ij"))
        constants = {
            "near_fine": _neighbours(_GRID, reach=2),
            "near_deep": _neighbours(_GRID // 2, reach=1),
            "offsets": torch.cartesian_prod(steps, steps).flip(1) / 8,
            "basis": torch.stack([torch.ones_like(x), x, y, x * y]),
            "opponents": torch.tensor([[0.3, 0.59, 0.11], [1, -1, 0], [0.5, 0.5, -1]]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """At strides of 8 and 16."""
        early, middle, late = self.backbone.levels(pixels)
        return self.middle(middle) + self.detail(early), self.project(late)

    def embed(self, pixels: Tensor, screener: nn.Module | None = None) -> Embedding:
        """From [N, 3, CROP, CROP] in 0..1. Exposure is evened out first: signs are often dark."""
        margin = (CROP - WINDOW) // 2
        inside = pixels[..., margin:-margin, margin:-margin]
        level = inside.mean((1, 2, 3), keepdim=True)
        contrast = ((inside - level).square().mean((1, 2, 3), keepdim=True) + 4e-4).sqrt()
        network = self.features if screener is None else screener
        fine, deep = network((pixels - level) / contrast)
        small = F.avg_pool2d(pixels, 4) / (level + contrast + 0.03)
        opposed = F.conv2d(small, self.opponents[..., None, None].to(small.dtype))
        hues = (F.avg_pool2d(_shares(self.hues(opposed * 4)), 2) + 1e-4).sqrt()
        colour = torch.cat([hues, F.avg_pool2d(opposed, 2)], 1)
        fine, deep, colour = (x.flatten(2).mT for x in (unit(fine), unit(deep), colour))
        tone = torch.cat([level + 0.03, contrast], 1).flatten(1).log()
        return Embedding(fine, deep, colour, tone)

    def notes(self, example: Embedding, mask: Tensor) -> Tensor:
        """[N, 100, 2 + context]: each cell's weight and cover, and what the head should know."""
        cover = F.avg_pool2d(mask, 8)
        cells = example.fine.transpose(1, 2).unflatten(2, (_GRID, _GRID))
        whole = self.study_deep(example.deep.mean(1) * 8)[..., None, None]
        context = self.context(F.relu(self.study(torch.cat([cells * 4, cover], 1)) + whole))
        weights = (cover + 1e-4).sqrt() * torch.sigmoid(context[:, :1])
        weights = weights / weights.sum((2, 3), keepdim=True)
        return torch.cat([weights, cover, context[:, 1:]], 1).flatten(2).transpose(1, 2)

    def compare(self, crop: Embedding, example: Embedding, notes: Tensor) -> Tensor:
        """Pair by pair, [P, 9]: the logit, the step from the crop's window to the object's, and
        the object's skew."""
        weights = notes[..., :1]
        cover = notes[..., 1:2]

        # Shape: the cosine of each of the example's cells with the crop's cells around it.
        fine = example.fine @ crop.fine.mT
        deep = example.deep @ crop.deep.mT
        near = _pick(fine, self.near_fine)
        near_deep = _pick(deep, self.near_deep)
        deep = _doubled(torch.cat([near_deep, deep.amax(2, keepdim=True)], 2))
        attention = (near * 20).softmax(2)  # over the neighbours: where each cell went
        matched = (attention * near).sum(2, keepdim=True)

        # Colour: at the matched cells, over the whole picture, and cell by cell.
        hues = example.colour[..., :HUES]
        seen_hues = crop.colour[..., :HUES]
        same_hue = (attention * _pick(hues @ seen_hues.mT, self.near_fine)).sum(2, keepdim=True)
        own_palette, seen_palette = (
            (weights * x.square()).sum(1).sqrt() for x in (hues, seen_hues)
        )
        palette = (own_palette * seen_palette).sum(1, keepdim=True)
        own_colour = example.colour[..., HUES:]
        seen_colour = crop.colour[..., HUES:]
        colours = [own_colour, seen_colour, (own_colour - seen_colour).abs()]

        # Six averages, from which alone `plain` makes a first logit.
        best = fine.amax(2, keepdim=True)
        in_place = near[..., 12:13]  # the middle of the 5x5
        deep_in_place = deep[..., 4:5]  # the middle of the 3x3
        deep_best = deep[..., 9:]
        likeness = torch.cat([matched, in_place, deep_in_place, deep_best, same_hue], 2)
        summary = torch.cat([(weights * likeness).sum(1), palette], 1)

        # A small convolutional network reads all of it, as a map over the example's cells.
        evidence = [3 * near, 3 * deep, 3 * matched, 3 * best, 2 * same_hue, *colours]
        cells = F.relu(self.cell_in(torch.cat([*evidence, 40 * weights, notes[..., 1:]], 2)))
        grid = (cells * (0.3 + 0.7 * cover)).transpose(1, 2).unflatten(2, (_GRID, _GRID))
        grid = F.relu(grid + self.local(grid))
        wide = F.relu(self.wide(grid))
        weighted = grid.flatten(2).transpose(1, 2) * weights

        # The moments of the flow hold most of the pose: shift, stretch and turn.
        flow = attention @ self.offsets.to(attention.dtype)
        basis = self.basis.to(flow.dtype)
        all_moments = ((basis @ (weights * flow)) / (basis.square() @ weights + 1e-5)).flatten(1)
        moments = all_moments[:, :6]
        shape = (basis[1:3].square() @ cover)[..., 0].log()
        traits = [
            F.relu(self.layout(wide.flatten(1))),
            wide.amax((2, 3)),
            weighted.sum(1),
            30 * weighted.amax(1),
            4 * summary - 2,
            8 * moments,
            example.tone + 1,
            crop.tone + 1,
            shape[:, :1] - shape[:, 1:],
        ]
        hidden = self.head[:2](torch.cat(traits, 1))
        answer = self.head[2](hidden)
        logit = 3 * answer[:, :1] + self.plain(8 * summary - 4)
        step = 0.2 * answer[:, 1:] + self.fit(moments)
        if self.skew is None:
            skew = 0 * step[:, :3]
        else:
            skew = self.skew(torch.cat([0.05 * hidden, all_moments], 1))
        return torch.cat([logit, step, skew], 1)


def _shares(logits: Tensor) -> Tensor:
    """`softmax(1)`, written out: ONNX Runtime's own is slow on any axis but the last."""
    odds = (logits - logits.amax(1, keepdim=True)).exp()
    return odds / odds.sum(1, keepdim=True)


def _neighbours(side: int, reach: int) -> Tensor:
    """[cells, neighbours]: the number of each cell's neighbours. Edges repeat."""
    at = (torch.arange(side)[:, None] + torch.arange(-reach, reach + 1)).clamp(0, side - 1)
    return (at[:, None, :, None] * side + at[None, :, None, :]).reshape(side * side, -1)


def _pick(table: Tensor, where: Tensor) -> Tensor:
    """From each pair's [cells, cells] table, the entries at these `_neighbours`."""
    return table.gather(2, where.expand(table.shape[0], -1, -1))


def _doubled(cells: Tensor) -> Tensor:
    """[P, 25, C] to [P, 100, C]: each deep cell is repeated for the four fine ones in it."""
    half = torch.arange(_GRID, device=cells.device) // 2
    return cells.index_select(1, (half[:, None] * (_GRID // 2) + half).flatten())
