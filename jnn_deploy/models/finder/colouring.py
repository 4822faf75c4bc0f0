"""A query's `colour`. `wishes` [P, 2] is 1 in its first column for "any", and second for "same".

This has no weights. The verifier was trained for the default, which lies between the two.
"""

import torch.nn.functional as F
from torch import Tensor

from jnn_deploy.models.finder.verifier import HUES, Embedding

_EXCUSED = 0.75  # of the way to the example's colours: all the way would count as a perfect match
_SLACK, _GAIN = 0.22, 60.0


def excused(crop: Embedding, example: Embedding, wishes: Tensor) -> Embedding:
    share = _EXCUSED * wishes[:, :1, None]
    return crop._replace(colour=crop.colour + share * (example.colour - crop.colour))


def penalty(crop: Embedding, example: Embedding, notes: Tensor, wishes: Tensor) -> Tensor:
    """[P, 1]: for how far the cells' colours, with exposure evened out, and the contrast differ."""
    inside = notes[..., 1:2].square()
    difference = (crop.colour[..., HUES:] - example.colour[..., HUES:]).abs().sum(2, keepdim=True)
    distance = (inside * difference).sum(1) / (inside.sum(1) + 1e-3)
    crop_contrast, contrast = (x.tone[:, 1:] - x.tone[:, :1] for x in (crop, example))
    faded = 0.5 * F.relu((crop_contrast - contrast).abs() - 0.35)
    return wishes[:, 1:] * _GAIN * F.relu(distance + faded - _SLACK)
