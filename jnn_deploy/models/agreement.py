"""How well the middle of a crop agrees with an example's, pixel by pixel.

Look-alikes share their outline and differ by a digit or a word inside it, which the verifier's
cells are too coarse to tell. This has no weights, and training leaves it out, so the verifier
never comes to lean on it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from jnn_deploy.models.verifier import CROP, WINDOW

SIDE = WINDOW // 2  # the window, at half size
SHIFTS = 5  # each way, for what the verifier's pose is off by
SEEN = SIDE + SHIFTS - 1
_SPREAD = 0.32  # of the weights, as a share of the window's half
_FLAT = 2.5e-4  # a variance, of greys scaled by 4, under which there is only noise
_CHANCE = 0.5  # a correlation under this says nothing
_GAIN, _OFFSET = 11.0, -0.6


def greys(pixels: Tensor, side: int = SEEN) -> Tensor:
    """From [N, 3, CROP, CROP] in 0..1 to their middle, [N, side, side], around its own mean."""
    margin = (CROP // 2 - side) // 2
    red, green, blue = F.avg_pool2d(pixels, 2)[..., margin:-margin, margin:-margin].unbind(1)
    grey = 4 * (0.3 * red + 0.59 * green + 0.11 * blue)
    return grey - grey.mean((1, 2), keepdim=True)


def stencil(pixels: Tensor, mask: Tensor) -> Tensor:
    """[N, 2, SIDE²]: an example's weighted and standardised greys, and the weights."""
    margin = (CROP // 2 - SIDE) // 2
    across = torch.arange(SIDE, device=mask.device).to(mask.dtype) * (2 / (SIDE - 1)) - 1
    bell = torch.exp(-0.5 * (across / _SPREAD).square())
    cover = F.avg_pool2d(mask, 2)[:, 0, margin:-margin, margin:-margin]
    weights = ((cover + 1e-4) * bell[:, None] * bell).flatten(1)
    weights = weights / weights.sum(1, keepdim=True)
    grey = greys(pixels, SIDE).flatten(1)
    grey = grey - (weights * grey).sum(1, keepdim=True)
    spread = ((weights * grey.square()).sum(1, keepdim=True) + _FLAT).sqrt()
    return torch.stack([weights * grey / spread, weights], 1)


def correlation(grey: Tensor, stencils: Tensor) -> Tensor:
    """Pair by pair, [P, 1]: the best weighted correlation over the shifts."""
    strips = torch.stack([grey[:, :, x : x + SIDE] for x in range(SHIFTS)], 1)
    shifted = torch.cat([strips[:, :, y : y + SIDE] for y in range(SHIFTS)], 1).flatten(2).mT
    product, mean = (stencils @ shifted).unbind(1)
    variance = (stencils[:, 1:] @ shifted.square())[:, 0] - mean.square()
    return (product / (variance.clamp(min=0) + _FLAT).sqrt()).amax(1, keepdim=True).clamp(max=1)


def evidence(grey: Tensor, stencils: Tensor) -> Tensor:
    """What is added to the verifier's logit."""
    return _GAIN * F.relu(correlation(grey, stencils) - _CHANCE) + _OFFSET
