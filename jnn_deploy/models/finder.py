"""The finder: a scout that proposes places, and a verifier that judges each of them."""

from typing import Annotated, Any

import msgspec
from torch import Tensor

from jnn_deploy.bundle.manifest import Fraction
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.models.base import Model, State, to_unit_range
from jnn_deploy.models.scout import Scout
from jnn_deploy.models.verifier import CROP, Embedding, Verifier


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    width: Annotated[int, msgspec.Meta(ge=4, le=128, multiple_of=4)] = 64
    conf: Fraction = 0.5


class Finder(Model):
    family = "finder"
    Settings = Settings

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.frame_input = ImageInput("frames", ((64, 64),), "letterbox", "bilinear")
        self.query_inputs = (
            ImageInput("example", ((CROP, CROP),), "letterbox", "bilinear", "rgb+mask"),
        )
        self.scout, self.verifier = Scout(settings.width), Verifier(settings.width)

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Any] | None:
        first = state.get("verifier.backbone.conv1.weight")
        return None if first is None else {"width": len(first)}

    def cells(self, frames: Tensor) -> list[Tensor]:
        return self.scout(to_unit_range(frames, self) - 0.5)

    def templates(self, views: Tensor, head: int) -> Tensor:
        x = to_unit_range(views, self)
        return self.scout.templates(x[:, :3] - 0.5, x[:, 3:], head)

    def embed_crops(self, crops: Tensor) -> Embedding:
        return self.verifier.embed(to_unit_range(crops, self))

    def embed_examples(self, views: Tensor) -> tuple[Embedding, Tensor]:
        x = to_unit_range(views, self)
        example = self.verifier.embed(x[:, :3])
        return example, self.verifier.notes(example, x[:, 3:])
