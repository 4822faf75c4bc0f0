"""What every family offers: the model as trained, and its three stages for deployment."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import msgspec
from torch import Tensor, nn

from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.imaging.inputs import ImageInput

State = Mapping[str, Tensor]
Cache = dict[str, Tensor]


class Stages(nn.Module):
    """A model rearranged so that nothing about a query is computed for each frame."""

    def encode(self, images: Sequence[Tensor]) -> Cache:
        """One uint8 [Q, H, W, C] for each query input, to tensors of fixed shape [Q, ...]."""
        raise NotImplementedError

    def embed(self, frames: Tensor) -> list[Tensor]:
        """Frames, uint8 [B, H, W, C], through all that precedes the first joint."""
        raise NotImplementedError

    def match(self, features: Sequence[Tensor], cache: Cache) -> Tensor:
        """Every frame against every query: a head [B, Q, A, 5, H, W], or scores [B, Q]."""
        raise NotImplementedError


class Model(nn.Module):
    """A network under the keys of its checkpoints."""

    family: ClassVar[str]
    task: ClassVar[Literal["detector", "recognizer"]] = "detector"
    Settings: ClassVar[type[msgspec.Struct]]
    stride: ClassVar[int] = 1
    iou: ClassVar[float] = 0.45

    settings: Any
    frame_input: ImageInput
    query_inputs: tuple[ImageInput, ...]

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Any] | None:
        """What the keys and shapes say, or None if they are another family's."""
        raise NotImplementedError

    def branch(self, images: Sequence[Tensor]) -> Cache:
        """The query branch, up to but not into the joints. A detector's includes its anchors."""
        raise NotImplementedError

    def join(self, frames: Tensor, branch: Cache) -> Tensor:
        """The frame branch and the joints, every frame against every query."""
        raise NotImplementedError

    def split(self) -> Stages:
        """A copy for inference that gives what `forward` gives in eval mode."""
        raise NotImplementedError

    def forward(self, frames: Tensor, images: Sequence[Tensor]) -> Tensor:
        return self.join(frames, self.branch(images))

    def manifest(self) -> Manifest:
        """The part of a manifest that does not depend on files."""
        return Manifest(
            task=self.task,
            family=self.family,
            settings=msgspec.json.decode(msgspec.json.encode(self.settings)),
            frame_input=self.frame_input,
            query_inputs=self.query_inputs,
            stride=self.stride,
            conf=self.settings.conf,
            iou=self.iou,
        )


class LateJoint(Model, Stages):
    """A model that is trained in its three stages, and so needs no rearranging."""

    def branch(self, images: Sequence[Tensor]) -> Cache:
        return self.encode(images)

    def join(self, frames: Tensor, branch: Cache) -> Tensor:
        return self.match(self.embed(frames), branch)

    def split(self) -> Stages:
        return copy.deepcopy(self).eval()


def to_unit_range(images: Tensor, like: nn.Module) -> Tensor:
    """uint8 [N, H, W, C] to [N, C, H, W] in 0..1, in the type of the module's weights."""
    dtype = next(like.parameters()).dtype
    return images.to(dtype).permute(0, 3, 1, 2) / 255
