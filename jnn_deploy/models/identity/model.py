"""DINOv2 from transformers with our head, as a Siamese recognizer."""

from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import safetensors.torch
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from jnn_deploy.bundle.manifest import Fraction, Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.methods.pairs import ObjectsSpec
from jnn_deploy.models import pretrained
from jnn_deploy.models.base import Cache, PairRecognizer, Setting, State, to_unit_range
from jnn_deploy.models.identity.head import PATCH, VECTOR, Description, Head, Tokens

if TYPE_CHECKING:
    from transformers import Dinov2Model

HEAD = Path(str(resources.files(__package__) / "head.safetensors"))
_SIDE = 12 * PATCH
_SMALL = (384, 12)  # the width and the depth of DINOv2-S, which the head was fitted for
_MEAN = (0.485, 0.456, 0.406)  # ImageNet's, for each channel
_STD = (0.229, 0.224, 0.225)


class IdentitySettings(msgspec.Struct, forbid_unknown_fields=True):
    conf: Fraction = 0.5


class Identity(PairRecognizer[IdentitySettings]):
    family = "identity"
    Settings = IdentitySettings
    faster = ("int8", "bf16", "fp16")
    frame_input = ImageInput("frames", ((_SIDE, _SIDE),), filter="bilinear")
    query_inputs = (ImageInput("query", ((_SIDE, _SIDE),), filter="bilinear"),)
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        settings: IdentitySettings,
        network: "Dinov2Model | None" = None,
        head: Head | None = None,
    ) -> None:
        super().__init__()
        if network is None or head is None:
            raise JnnError("identity is not trained here", "run jnn-export identity")
        self.settings = settings
        self.network = network.eval()
        self.head = head
        for name, channels in (("pixel_mean", _MEAN), ("pixel_std", _STD)):
            self.register_buffer(name, torch.tensor(channels)[:, None, None], persistent=False)

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Setting] | None:
        return None

    @classmethod
    def from_folder(cls, folder: Path, given: Mapping[str, Setting]) -> "Identity | None":
        if not pretrained.holds(folder, "dinov2"):
            return None
        settings = cls.checked(given)
        network = pretrained.load_network(folder, "Dinov2Model")
        if (network.config.hidden_size, network.config.num_hidden_layers) != _SMALL:
            raise JnnError(
                f"{folder} holds another size of DINOv2 than the small one",
                "give facebook/dinov2-small, or export a recognizer of your own with --model",
            )
        return cls(settings, network, _fitted_head())

    def manifest(self) -> Manifest:
        objects = ObjectsSpec(vector=VECTOR, cut_out_bonus=float(self.head.cut_out_bonus))
        spec = {"objects": msgspec.to_builtins(objects), "convolves": False}
        return replace(super().manifest(), spec=spec)

    def tokens(self, images: Tensor) -> Tokens:
        pixels = to_unit_range(images, self)
        normalised = (pixels - self.pixel_mean) / self.pixel_std
        layers = self.network(normalised, output_hidden_states=True).hidden_states
        depth = len(layers) - 1
        half, three_quarters, last = (
            self.network.layernorm(layers[depth * quarters // 4]) for quarters in (2, 3, 4)
        )
        return Tokens(
            middle=torch.cat([half, three_quarters], -1)[:, 1:],
            last=last[:, 1:],
            whole=last[:, 0],
            colours=F.avg_pool2d(pixels, PATCH // 2),
        )

    def describe(self, images: Tensor) -> Description:
        return self.head.describe(self.tokens(images))

    def pairs(self, frames: Tensor, queries: Tensor) -> Tensor:
        return self.head.logits(self.describe(frames), self.describe(queries))

    def encode(self, images: Sequence[Tensor]) -> Cache:
        return self.describe(images[0])._asdict()

    def embed(self, frames: Tensor) -> list[Tensor]:
        return list(self.describe(frames))

    def match(self, features: Sequence[Tensor], cache: Cache) -> Tensor:
        frames = Description(*(x[:, None] for x in features))
        return self.head.logits(frames, Description(**cache)).float().sigmoid()


def _fitted_head() -> Head:
    state = safetensors.torch.load_file(HEAD)
    head = Head(*state["background"].shape)
    head.load_state_dict(state)
    return head
