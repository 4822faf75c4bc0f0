"""The finder: a scout that proposes places, and a verifier that judges each of them."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any

import msgspec
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from jnn_deploy.bundle.manifest import Fraction, Manifest
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.methods.finder.spec import FinderSpec
from jnn_deploy.models.base import Model, Sides, Stages, State, to_unit_range
from jnn_deploy.models.finder import agreement, arithmetic, colouring, graphs, scout
from jnn_deploy.models.finder.scout import Scout
from jnn_deploy.models.finder.screener import Screener
from jnn_deploy.models.finder.verifier import CROP, HUES, WINDOW, Embedding, Verifier


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    width: Annotated[int, msgspec.Meta(ge=4, le=128, multiple_of=4)] = 64
    conf: Fraction = 0.5
    corners: bool = False  # the verifier places each of the four, so that perspective shows
    screener: bool = False  # a small network takes the first look at each candidate
    # Only of the frame on which engines are probed and raced: a search takes any size.
    size: Annotated[int, msgspec.Meta(ge=64, le=2048, multiple_of=32)] = 352


class Finder(Model, Stages):
    family = "finder"
    Settings = Settings
    stride = scout.STRIDES[0]
    iou = 0.4
    method = "finder"
    one_pass = False
    tracing_sizes = MappingProxyType(
        {"templates": 6, "crops": 7, "slots": 4, "pairs": 28, "rows": 22, "columns": 26}
        | {"examples": 5, "candidates": 11, "answer": 9, "things": 13, "rivals": 10}
    )

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        width, height = (min(max(96, settings.size * share // 64 * 16), 2048) for share in (5, 3))
        self.frame_input = ImageInput("frames", ((width, height),), "letterbox", "bilinear")
        self.query_inputs = (
            ImageInput("example", ((CROP, CROP),), "letterbox", "bilinear", "rgb+mask"),
        )
        self.scout, self.verifier = (
            Scout(settings.width),
            Verifier(settings.width, settings.corners),
        )
        self.screener = Screener(settings.width) if settings.screener else None
        self.slide = scout.slide

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Any] | None:
        first = state.get("verifier.backbone.conv1.weight")
        if first is None:
            return None
        parts = {"corners": "verifier.skew.weight", "screener": "screener.fine.weight"}
        return {"width": len(first)} | {name: key in state for name, key in parts.items()}

    def manifest(self) -> Manifest:
        spec = FinderSpec(
            strides=scout.STRIDES,
            side=scout.SIDE,
            sizes=scout.SIZES,
            turn=30,
            crop=CROP,
            window=WINDOW,
            size_prior=0.5,
            least_places=7,
            offset=-0.8,
            size_gain=0.6,
            scenery_logit=-3.3,
        )
        if self.screener:
            spec = replace(spec, first_look="screen", first_rivals=3)
        return replace(super().manifest(), spec=msgspec.to_builtins(spec))

    def sides(self, stages: Stages) -> dict[str, Sides]:
        networks = graphs.networks(self.settings.width, self.scout.depth)
        screen = {"screen": networks["crop"]} if self.screener else {}
        return networks | screen | graphs.arithmetic()

    def split(self) -> Stages:
        stages = copy.deepcopy(self).eval()
        scout.fold_batch_norms(stages)
        stages.slide = scout.slide_by_rows
        return stages

    def cells(self, frames: Tensor) -> list[Tensor]:
        return self.scout(to_unit_range(frames, self) - 0.5)

    def templates(self, views: Tensor, head: int) -> Tensor:
        x = to_unit_range(views, self)
        return self.scout.templates(x[:, :3] - 0.5, x[:, 3:], head)

    def embed_examples(self, views: Tensor) -> tuple[Embedding, Tensor]:
        x = to_unit_range(views, self)
        example = self.verifier.embed(x[:, :3])
        return example, self.verifier.notes(example, x[:, 3:])

    def run(self, role: str, named: Mapping[str, Tensor]) -> Sequence[Tensor]:
        if role in arithmetic.GRAPHS:
            return arithmetic.GRAPHS[role](**named)  # type: ignore[operator]
        inputs = list(named.values())
        if role == "query":
            example, notes = self.embed_examples(inputs[0])
            x = to_unit_range(inputs[0], self)
            stencil = agreement.stencil(x[:, :3], x[:, 3:])
            return [*example, notes, stencil, _gist(example, notes[..., :1])]
        if role == "template":
            return [self.templates(views, head) for head, views in enumerate(inputs)]
        if role == "frame":
            return self.cells(inputs[0])
        if role == "joint":
            return [self.slide(*inputs)[0]]
        if role in ("crop", "screen"):
            x = to_unit_range(inputs[0], self)
            crop = self.verifier.embed(x, self.screener if role == "screen" else None)
            palette = crop.colour[..., :HUES].square().mean(1).sqrt()
            likeness = torch.cat([crop.deep.flatten(1), palette], 1) @ inputs[1].T
            return [*crop, agreement.greys(x), likeness]
        *tensors, crops, examples = inputs
        *seen, grey = (x.index_select(0, crops) for x in tensors[:5])
        *known, notes, stencil, wishes = (x.index_select(0, examples) for x in tensors[5:])
        crop, example = Embedding(*seen), Embedding(*known)
        answers = self.verifier.compare(colouring.excused(crop, example, wishes), example, notes)
        logit = answers[:, :1] + agreement.evidence(grey, stencil)
        logit = logit - colouring.penalty(crop, example, notes, wishes, answers[:, 1:5])
        return [torch.cat([logit, answers[:, 1:]], 1)]


def _gist(example: Embedding, weights: Tensor) -> Tensor:
    """What a crop is multiplied with to tell quickly which examples are worth comparing."""
    coarse = 4 * F.avg_pool2d(weights.reshape(-1, 1, CROP // 8, CROP // 8), 2).flatten(1)
    palette = (weights * example.colour[..., :HUES].square()).sum(1).sqrt()
    return torch.cat([(example.deep * coarse[..., None]).flatten(1), 0.3 * palette], 1)
