"""Fit the head that `identity` adds to DINOv2, on made-up views and on labelled photos.

    python -m export.identity_head coco/instances.json --photos photos --icons @iconify-json

The pictures in --photos become the background set, so they should show objects of many kinds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import parametrize

from export import made_up_views
from export.made_up_views import LabelledObject, Shape, View
from export.studio import Rng, Studio
from jnn_deploy.bundle.named import MODELS
from jnn_deploy.cli.common import Command, say
from jnn_deploy.export.fetching import fetched
from jnn_deploy.imaging.images import flatten, list_images, to_picture
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.models import pretrained
from jnn_deploy.models.identity.head import VECTOR, Description, Head, Tokens
from jnn_deploy.models.identity.model import HEAD, Identity, IdentitySettings

_BRANDS = 200  # of made-up packs
_VIEWS = 3  # of each object. The first is its example.
_BATCH = 8  # pictures
_STEPS = 500
_FAMILIES_A_STEP = 9
_GAIN = 14.0  # from a similarity to a logit: it spreads the scores, and moves no threshold
# The shares of pairs of different objects of one class that score over 0.5. A catalogue picture is
# further from a photo than these cut-outs are, so their threshold is the more lenient.
_FALSE_ACCEPTS = 0.0075
_FALSE_ACCEPTS_OF_CUT_OUTS = 0.015


@dataclass(frozen=True)
class Material:
    views: Tokens  # `_VIEWS` in a row for each object
    masks: Tensor  # [views, patches]
    families: NDArray[np.int64]  # of each object: look-alikes share a number
    background: Tokens
    objects: Tokens  # of the labelled photos, as they were photographed
    cut_outs: Tokens  # the same objects on white
    same_class: Tensor  # [objects, objects]: of one class, and in different photos


def select(tokens: Tokens, index: NDArray[np.integer] | slice) -> Tokens:
    return Tokens(*(x[index].float() for x in tokens))


@torch.no_grad()
def embedded(model: Identity, pictures: Sequence[Image.Image]) -> Tokens:
    """In FP16, to save memory."""
    pixels = torch.tensor(np.stack([prepare(picture, model.frame_input) for picture in pictures]))
    batches = [[x.half() for x in model.tokens(batch)] for batch in pixels.split(_BATCH)]
    return Tokens(*map(torch.cat, zip(*batches, strict=True)))


def views_of(rng: Rng, families: list[list[Shape]], photos: Sequence[Image.Image]) -> list[View]:
    """A pack's last view is a whole photo, as jnn-match gets it. All others are crops."""
    views = []
    for number, family in enumerate(families):
        is_pack = number < _BRANDS
        others = [
            each[0] for each in families[: _BRANDS if is_pack else None] if each is not family
        ]
        for shape in family:
            views.append(made_up_views.example(rng, shape, photos))
            for is_crop in (True, not is_pack):
                clutter = made_up_views.clutter(rng, others)
                views.append(made_up_views.view(rng, shape, photos, clutter, is_crop))
    return views


def _are_rivals(first: LabelledObject, second: LabelledObject) -> bool:
    """Two objects of one class. People are left out, since the model is not for them."""
    return first.name == second.name != "person" and first.photo != second.photo


def make_material(model: Identity, labels: Path, photo_folder: Path, studio: Studio) -> Material:
    rng = np.random.default_rng(0)
    photos = [to_picture(path) for path in list_images(photo_folder)]
    objects = list(made_up_views.labelled_objects(labels))
    families = [made_up_views.packs(studio, photos, seed) for seed in range(_BRANDS)]
    families += [[each.shape, made_up_views.recoloured(rng, each.shape)] for each in objects]
    views = views_of(rng, families, photos)
    say(f"Embedding {len(views)} views, {len(photos)} photos and {len(objects)} objects")
    tokens = embedded(model, [view.picture for view in views])
    side = tokens.colours.shape[-1] // 2
    masks = [np.asarray(view.mask.resize((side, side), Image.Resampling.BOX)) for view in views]
    same_class = [[_are_rivals(a, b) for a in objects] for b in objects]
    return Material(
        views=tokens,
        masks=torch.tensor(np.stack(masks)).flatten(1) / 255,
        families=np.repeat(range(len(families)), [len(family) for family in families]),
        background=embedded(model, photos),
        objects=embedded(model, [each.crop for each in objects]),
        cut_outs=embedded(model, [flatten(each.shape.cut_out) for each in objects]),
        same_class=torch.tensor(same_class),
    )


def whitening(samples: Tensor, softening: float = 0.1) -> Tensor:
    """Its rows are the principal axes, largest first, each scaled to about unit variance."""
    variances, axes = torch.linalg.eigh(torch.cov(samples.T))
    return (axes * (variances + softening * variances.mean()).rsqrt()).T.flip(0)


def set_layer(layer: nn.Linear, weight: Tensor, samples: Tensor) -> None:
    """With the bias that centres these samples."""
    layer.weight.data = weight.contiguous()
    layer.bias.data = -weight @ samples.mean(0)


def fit_foreground(head: Head, material: Material) -> None:
    """A ridge regression on the examples' masks."""
    patches = F.pad(material.views.last[::_VIEWS].flatten(0, 1).float(), (0, 1), value=1)
    ridge = 100 * torch.eye(patches.shape[1])
    masks = material.masks[::_VIEWS].flatten()
    weights = torch.linalg.solve(patches.T @ patches + ridge, patches.T @ masks)
    head.foreground.weight.data = weights[None, :-1].clone()
    head.foreground.bias.data = weights[-1:].clone()


def fit_background(head: Head, material: Material) -> None:
    """The background set, and the principal axes of its patches."""
    head.background = F.normalize(material.background.whole.float(), dim=1).T.contiguous()
    patches = material.background.last[::5].flatten(0, 1).float()
    set_layer(head.parts, whitening(patches)[: head.parts.out_features], patches)


def fit_vector(head: Head, material: Material) -> None:
    """The axes along which objects differ most, for how much two views of one object differ."""
    chunks = np.array_split(np.arange(len(material.masks)), 16)
    views = torch.cat([head.pooled(select(material.views, chunk)) for chunk in chunks])
    pooled = torch.cat([views, head.pooled(select(material.background, slice(None)))])
    spread = pooled.std(0)
    by_object = views.unflatten(0, (-1, _VIEWS)) / spread
    changes = (by_object[:, 1:] - by_object[:, :1]).flatten(0, 1)
    steady = whitening(torch.cat([changes, -changes]), softening=0.3) / spread
    _, axes = torch.linalg.eigh(torch.cov(steady @ pooled.T))
    set_layer(head.vector, axes[:, -VECTOR:].T @ steady, pooled)


class _Whitened(nn.Module):
    """A layer learns faster, and keeps more of its start, on whitened inputs."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.matrix = matrix

    def forward(self, weight: Tensor) -> Tensor:
        return weight @ self.matrix


def texture_loss(head: Head, frames: Tokens, examples: Tokens) -> Tensor:
    """Frame i shows example i. Only the best match of each patch gets a gradient."""
    frame = head.texture_of(frames)
    example = head.texture_of(examples)
    with torch.no_grad():
        partners = torch.stack([(example @ patches.T).argmax(-1) for patches in frame])
        penalty = F.relu(0.5 - head.foreground_of(examples))
    numbers = torch.arange(len(frame))
    best = (frame[numbers[:, None, None], partners] * example).sum(-1) - penalty
    logits = 40 * (best.topk(best.shape[-1] // 4).values.mean(-1) - 0.65)
    different = numbers[:, None] != numbers
    pairs = (
        F.softplus(-logits.diagonal()).mean() + F.softplus(logits[different]).sum() / len(frame) / 3
    )
    return pairs + (F.cross_entropy(logits, numbers) + F.cross_entropy(logits.T, numbers)) / 2


def fit_texture(head: Head, material: Material) -> None:
    """It starts as the principal axes of the first layer, and learns to tell look-alikes apart."""
    rng = np.random.default_rng(0)
    patches = material.background.middle[::5].flatten(0, 1).float()
    matrix = torch.block_diag(*map(whitening, patches.chunk(2, dim=1)))
    start = torch.eye(*head.texture.weight.shape)
    set_layer(head.texture, start @ matrix, patches)
    head.texture.weight.data = start
    parametrize.register_parametrization(head.texture, "weight", _Whitened(matrix))
    groups = [
        {"params": head.texture.parameters(), "lr": 1.5e-3},
        {"params": head.colour.parameters(), "lr": 1e-2},
    ]
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        packs = rng.choice(_BRANDS, _FAMILIES_A_STEP // 2 + 1, replace=False)
        objects = rng.integers(_BRANDS, material.families.max() + 1, _FAMILIES_A_STEP // 2)
        examples = _VIEWS * np.flatnonzero(np.isin(material.families, [*packs, *objects]))
        frames = examples + rng.integers(1, _VIEWS, len(examples))
        loss = texture_loss(head, select(material.views, frames), select(material.views, examples))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    parametrize.remove_parametrizations(head.texture, "weight")


@torch.no_grad()
def calibrate(head: Head, material: Material) -> None:
    """On real pairs, since made-up views of an object are more alike than real ones."""
    threshold = _threshold(head, material, material.objects, _FALSE_ACCEPTS)
    for_cut_outs = _threshold(head, material, material.cut_outs, _FALSE_ACCEPTS_OF_CUT_OUTS)
    head.calibration = torch.tensor([_GAIN, threshold])
    head.cut_out_bonus = _GAIN * (threshold - for_cut_outs)
    say(f"The threshold is {threshold:.3f}, and {for_cut_outs:.3f} for an example that is cut out")


def _threshold(head: Head, material: Material, examples: Tokens, share: float) -> Tensor:
    """The similarity that this share of the other objects of an example's class reach."""
    objects = head.describe(select(material.objects, slice(None)))
    described = head.describe(select(examples, slice(None)))
    similarities = [
        head.similarity(_rows(objects, rivals), _rows(described, [number]))
        for number, rivals in enumerate(material.same_class)
    ]
    return torch.cat(similarities).quantile(1 - share)


def _rows(description: Description, index: Tensor | list[int]) -> Description:
    return Description(*(x[index] for x in description))


def fitted_head(material: Material) -> Head:
    torch.manual_seed(0)
    head = Head(*material.background.whole.T.shape)
    with torch.no_grad():
        fit_foreground(head, material)
        fit_background(head, material)
        fit_vector(head, material)
    fit_texture(head, material)
    calibrate(head, material)
    return head


@click.command(cls=Command, help=__doc__)
@click.argument("labels", type=Path)
@click.option("--photos", type=Path, required=True)
@click.option("--icons", type=Path, required=True, help="The folder of @iconify-json packages.")
@click.option("--fonts", type=Path, default="/usr/share/fonts")
@click.option("--out", type=Path, default=HEAD)
def main(labels: Path, photos: Path, icons: Path, fonts: Path, out: Path) -> None:
    network = pretrained.load_network(fetched(MODELS["identity"].hub or ""), "Dinov2Model")
    model = Identity(IdentitySettings(), network, Head(network.config.hidden_size, 0))
    studio = Studio(icons, fonts, np.random.default_rng(0))
    head = fitted_head(make_material(model, labels, photos, studio))
    state = {name: x.half().contiguous() for name, x in head.state_dict().items()}
    safetensors.torch.save_file(state, out)


if __name__ == "__main__":
    main()
