"""A query's `colour`. `wishes` [P, 2] is 1 in its first column for "any", and second for "same".

This has no weights. The verifier was trained for the default, which lies between the two.
"""

import torch.nn.functional as F
from torch import Tensor

from jnn_deploy.models.finder.verifier import HUES, Embedding

_SLACK, _SATURATED_SLACK, _CONTRAST_SLACK, _GAIN = 0.14, 0.3, 0.5, 120.0


def excused(crop: Embedding, example: Embedding, wishes: Tensor) -> Embedding:
    """For "any", the crop takes the example's colours and contrast, so that only shape counts."""
    share = wishes[:, :1, None]
    return crop._replace(
        colour=crop.colour + share * (example.colour - crop.colour),
        tone=crop.tone + share[:, 0] * (example.tone - crop.tone),
    )


def penalty(
    crop: Embedding, example: Embedding, notes: Tensor, wishes: Tensor, step: Tensor
) -> Tensor:
    """[P, 1]: for how far the cells' colours, with exposure evened out, and the contrast differ."""
    inside = notes[..., 1:2].square()
    inside = inside / (inside.sum(1, keepdim=True) + 1e-3)
    own, difference = example.colour[..., HUES:], (crop.colour - example.colour)[..., HUES:]
    # The mean's difference does not depend on how well the crop is placed yet.
    by_cell = (inside * difference.abs()).sum(1)
    distance = ((inside * difference).sum(1).abs() + 0.5 * by_cell).sum(1, keepdim=True)
    saturation = (inside * own[..., 1:].abs()).sum(1).sum(1, keepdim=True)
    crop_contrast, contrast = (x.tone[:, 1:] - x.tone[:, :1] for x in (crop, example))
    faded = 0.6 * F.relu((crop_contrast - contrast).abs() - _CONTRAST_SLACK)
    # A crop that the verifier would move by `step` shows some of what is around the thing.
    misplaced = 2 * F.relu(step.abs().sum(1, keepdim=True) - 0.08) * (saturation + 0.3)
    slack = _SLACK + _SATURATED_SLACK * saturation + misplaced
    return wishes[:, 1:] * _GAIN * F.relu(distance + faded - slack)
