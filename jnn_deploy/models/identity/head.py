"""All that `identity` adds to DINOv2. `export/identity_head.py` fits its numbers.

Each patch of the example looks for its best match in the frame, twice: by its print and colour, and
by which part of which object it is. Only the best quarter count, since two views share no more.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 14  # pixels on a side
VECTOR = 256  # numbers in the one vector of a picture
_TEXTURE = 96  # numbers for each patch
_PARTS = 128  # likewise
_COLOUR = 48  # hidden units
_BLACK = 0.05  # keeps the logarithm of a dark pixel finite
_NEIGHBOURS = 3  # background pictures that say how common a picture is
_VECTOR_WEIGHT = 0.05  # beside 1 for each of the two patch matches
_HUBNESS_WEIGHT = 0.4  # for each of the two pictures
_DIM = 0.15  # keeps the chroma of a dark patch small
_SHARPNESS = 20.0  # of the softmax that pairs each patch with the same part in the frame
_CAST = 0.27  # a shift in chroma that light can cause: about 95% of the made-up views have less
_RECOLOURED_WEIGHT = 2.5  # for any shift beyond that


class Tokens(NamedTuple):
    """What the head takes from the network, for a batch of pictures."""

    middle: Tensor  # [N, patches, 2 * width], from two middle layers
    last: Tensor  # [N, patches, width]
    whole: Tensor  # [N, width]: the class token
    colours: Tensor  # [N, 3, 2 * rows, 2 * columns], in 0..1


class Description(NamedTuple):
    """A batch of pictures. Rows of `texture`, `parts` and `vector` have unit length."""

    texture: Tensor  # [N, patches, _TEXTURE]
    parts: Tensor  # [N, patches, _PARTS]
    chroma: Tensor  # [N, patches, 3]: colour without brightness
    penalty: Tensor  # [N, patches]: 0 on the object, and up to 0.5 on its background
    vector: Tensor  # [N, VECTOR]
    hubness: Tensor  # [N, 1]: its cosine with the most similar background pictures


class Head(nn.Module):
    background: Tensor  # [width, pictures]: the class token of each, of unit length
    calibration: Tensor  # a gain, and the similarity at which "same" has a probability of 0.5
    cut_out_bonus: Tensor  # see `ObjectsSpec`

    def __init__(self, width: int, background_pictures: int) -> None:
        super().__init__()
        self.texture = nn.Linear(2 * width, _TEXTURE)
        self.colour = nn.Sequential(
            nn.Conv2d(3, _COLOUR, 2, stride=2), nn.GELU(), nn.Conv2d(_COLOUR, _TEXTURE, 1)
        )
        self.parts = nn.Linear(width, _PARTS)
        self.foreground = nn.Linear(width, 1)
        self.vector = nn.Linear(2 * width, VECTOR)
        self.register_buffer("background", torch.zeros(width, background_pictures))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("cut_out_bonus", torch.tensor(0.0))

    def describe(self, tokens: Tokens) -> Description:
        to_background = F.normalize(tokens.whole, dim=-1) @ self.background
        colours = F.avg_pool2d(tokens.colours, 2).flatten(2).transpose(1, 2)
        grey = colours.mean(-1, keepdim=True)
        return Description(
            texture=self.texture_of(tokens),
            parts=F.normalize(self.parts(tokens.last), dim=-1),
            chroma=(colours - grey) / (grey + _DIM),
            penalty=F.relu(0.5 - self.foreground_of(tokens)),
            vector=F.normalize(self.vector(self.pooled(tokens)), dim=-1),
            hubness=to_background.topk(_NEIGHBOURS).values.mean(-1, keepdim=True),
        )

    def texture_of(self, tokens: Tokens) -> Tensor:
        levels = (tokens.colours + _BLACK).log()
        levels = levels - levels.mean((1, 2, 3), keepdim=True)  # so that exposure does not count
        colour = self.colour(levels).flatten(2).transpose(1, 2)
        return F.normalize(self.texture(tokens.middle) + colour, dim=-1)

    def foreground_of(self, tokens: Tokens) -> Tensor:
        """For each patch, the share of it that the picture's main object covers."""
        return self.foreground(tokens.last)[..., 0].clamp(0, 1)

    def pooled(self, tokens: Tokens) -> Tensor:
        """The middle layers' mean over the object."""
        weights = self.foreground_of(tokens)[..., None] + 0.01
        return (tokens.middle * weights).sum(1) / weights.sum(1)

    def similarity(self, frame: Description, example: Description) -> Tensor:
        """The leading axes of the two broadcast."""
        by_texture = example.texture @ frame.texture.transpose(-1, -2)
        by_parts = example.parts @ frame.parts.transpose(-1, -2)
        texture = _best_quarter(by_texture, example.penalty)
        parts = _best_quarter(by_parts, example.penalty)
        recoloured = F.relu(_chroma_shift(by_parts, frame, example) - _CAST)
        whole = (frame.vector * example.vector).sum(-1)
        hubness = (frame.hubness + example.hubness)[..., 0]
        likeness = texture + parts + _VECTOR_WEIGHT * whole
        return likeness - _HUBNESS_WEIGHT * hubness - _RECOLOURED_WEIGHT * recoloured

    def logits(self, frame: Description, example: Description) -> Tensor:
        gain, threshold = self.calibration.unbind()
        return gain * (self.similarity(frame, example) - threshold)


def _best_quarter(cosines: Tensor, penalty: Tensor) -> Tensor:
    """The mean over the example's best patches. `cosines` is [..., its patches, the frame's]."""
    best = cosines.amax(-1) - penalty
    return best.topk(best.shape[-1] // 4).values.mean(-1)


def _chroma_shift(cosines: Tensor, frame: Description, example: Description) -> Tensor:
    """How far the object's mean colour is from the example's, on the parts that both show."""
    in_frame = (_SHARPNESS * cosines).softmax(-1) @ frame.chroma
    weights = (_SHARPNESS / 2 * (cosines.amax(-1) - example.penalty)).softmax(-1)
    shift = ((in_frame - example.chroma) * weights[..., None]).sum(-2)
    return (shift * shift).sum(-1).sqrt()
