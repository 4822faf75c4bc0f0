"""The finder: a proposal network, and a verifier that scores each of its candidates."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated

import msgspec
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from jnn_deploy.bundle.manifest import Fraction, Manifest
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.methods.finder.spec import FinderSpec
from jnn_deploy.models.base import Model, Setting, Signature, Stages, State, to_unit_range
from jnn_deploy.models.finder import agreement, arithmetic, colouring, graphs, proposal
from jnn_deploy.models.finder.proposal import ProposalNetwork
from jnn_deploy.models.finder.screener import Screener
from jnn_deploy.models.finder.verifier import CROP, HUES, WINDOW, Embedding, Verifier


class FinderSettings(msgspec.Struct, forbid_unknown_fields=True):
    width: Annotated[int, msgspec.Meta(ge=4, le=128, multiple_of=4)] = 64
    conf: Fraction = 0.5
    corners: bool = False  # the verifier places each of the four, so that perspective shows
    screener: bool = False  # a small network does the coarse verification of each candidate
    outlines: bool = False  # see `FinderSpec`
    # Only of the frame on which engines are probed and raced: a search takes any size.
    size: Annotated[int, msgspec.Meta(ge=64, le=2048, multiple_of=32)] = 352


class Finder(Model[FinderSettings], Stages):
    family = "finder"
    Settings = FinderSettings
    stride = proposal.STRIDES[0]
    iou = 0.4
    method = "finder"
    one_pass = False
    tracing_sizes = MappingProxyType(
        {"templates": 6, "crops": 7, "slots": 4, "pairs": 28, "rows": 22, "columns": 26}
        | {"examples": 5, "candidates": 11, "answer": 9, "things": 13, "rivals": 10, "ranks": 17}
    )

    def __init__(self, settings: FinderSettings) -> None:
        super().__init__()
        self.settings = settings
        probe_size = (_probe_side(settings.size, share=5), _probe_side(settings.size, share=3))
        self.frame_input = ImageInput("frames", (probe_size,), fit="letterbox", filter="bilinear")
        self.query_inputs = (
            ImageInput(
                "example", ((CROP, CROP),), fit="letterbox", filter="bilinear", color="rgb+mask"
            ),
        )
        self.scout = ProposalNetwork(settings.width)  # by the name that checkpoints have
        self.verifier = Verifier(settings.width, settings.corners)
        self.screener = Screener(settings.width) if settings.screener else None
        self.slide = proposal.slide

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Setting] | None:
        first = state.get("verifier.backbone.conv1.weight")
        if first is None:
            return None
        return {
            "width": len(first),
            "corners": "verifier.skew.weight" in state,
            "screener": "screener.fine.weight" in state,
        }

    def manifest(self) -> Manifest:
        spec = FinderSpec(
            strides=proposal.STRIDES,
            side=proposal.SIDE,
            sizes=proposal.SIZES,
            turn=30,
            crop=CROP,
            window=WINDOW,
            outlines=self.settings.outlines,
            size_prior=0.5,
            least_places=7,
            further_looks=2,
            offset=-0.8,
            size_gain=0.6,
            scenery_logit=-3.3,
        )
        if self.screener:
            spec = replace(
                spec,
                first_look="screen",
                first_rivals=3,
                least_lead=-0.1,
                least_promise=-2.35,
                further_promise=-2.2,
            )
        return replace(super().manifest(), spec=msgspec.to_builtins(spec))

    def signatures(self, stages: Stages) -> dict[str, Signature]:
        signatures = graphs.networks(self.settings.width, self.scout.depth)
        if self.screener:
            signatures["screen"] = signatures["crop"]
        return signatures | graphs.arithmetic()

    def split(self) -> Stages:
        stages = copy.deepcopy(self).eval()
        proposal.fold_batch_norms(stages)
        stages.slide = proposal.slide_by_rows
        return stages

    def cells(self, frames: Tensor) -> list[Tensor]:
        """The proposal network's feature map for each of its heads."""
        return self.scout(to_unit_range(frames, self) - 0.5)

    def templates(self, views: Tensor, head: int) -> Tensor:
        """One head's template for each view of an example, which has the mask as a channel."""
        x = to_unit_range(views, self)
        return self.scout.templates(x[:, :3] - 0.5, x[:, 3:], head)

    def embed_examples(self, views: Tensor) -> tuple[Embedding, Tensor]:
        """The verifier's embedding of each example, and its `Verifier.notes`."""
        x = to_unit_range(views, self)
        example = self.verifier.embed(x[:, :3])
        return example, self.verifier.notes(example, x[:, 3:])

    def run(self, role: str, named: Mapping[str, Tensor]) -> Sequence[Tensor]:
        if role in arithmetic.GRAPHS:
            return arithmetic.GRAPHS[role](**named)
        inputs = list(named.values())
        if role == "query":
            return self._run_query(*inputs)
        if role == "template":
            return [self.templates(views, head) for head, views in enumerate(inputs)]
        if role == "frame":
            return self.cells(*inputs)
        if role == "joint":
            return [self.slide(*inputs)[0]]
        if role in ("crop", "screen"):
            crops, gists = inputs
            return self._run_crop(crops, gists, self.screener if role == "screen" else None)
        return self._run_compare(named)

    def _run_query(self, views: Tensor) -> list[Tensor]:
        example, notes = self.embed_examples(views)
        x = to_unit_range(views, self)
        stencil = agreement.stencil(pixels=x[:, :3], mask=x[:, 3:])
        return [*example, notes, stencil, _gist(example, weights=notes[..., :1])]

    def _run_crop(self, crops: Tensor, gists: Tensor, screener: Screener | None) -> list[Tensor]:
        x = to_unit_range(crops, self)
        crop = self.verifier.embed(x, screener)
        palette = crop.colour[..., :HUES].square().mean(1).sqrt()
        likeness = torch.cat([crop.deep.flatten(1), palette], 1) @ gists.T
        return [*crop, agreement.greys(x), likeness]

    def _run_compare(self, named: Mapping[str, Tensor]) -> list[Tensor]:
        def of_crop(part: str) -> Tensor:
            return named[f"crop_{part}"].index_select(0, named["pair_crops"])

        def of_example(part: str) -> Tensor:
            return named[f"example_{part}"].index_select(0, named["pair_examples"])

        crop = Embedding(*map(of_crop, Embedding._fields))
        grey = of_crop("grey")
        example = Embedding(*map(of_example, Embedding._fields))
        notes = of_example("notes")
        stencil = of_example("stencil")
        wishes = of_example("colouring")
        answers = self.verifier.compare(colouring.excused(crop, example, wishes), example, notes)
        logit = answers[:, :1] + agreement.evidence(grey, stencil)
        logit = logit - colouring.penalty(crop, example, notes, wishes, step=answers[:, 1:5])
        return [torch.cat([logit, answers[:, 1:]], 1)]


def _probe_side(size: int, share: int) -> int:
    """`share` quarters of `size`, in whole cells of the coarse head."""
    return min(max(96, size * share // 64 * 16), 2048)


def _gist(example: Embedding, weights: Tensor) -> Tensor:
    """What a crop is multiplied with to tell quickly which examples are worth comparing."""
    coarse = 4 * F.avg_pool2d(weights.reshape(-1, 1, CROP // 8, CROP // 8), 2).flatten(1)
    palette = (weights * example.colour[..., :HUES].square()).sum(1).sqrt()
    return torch.cat([(example.deep * coarse[..., None]).flatten(1), 0.3 * palette], 1)
