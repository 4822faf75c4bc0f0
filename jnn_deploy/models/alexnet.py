"""The AlexNet JNN recognizer (Table I of Vargas et al.), under the keys of the authors' code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor, nn

from jnn_deploy.bundle.manifest import Fraction
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.models.base import Cache, Model, Stages, State, to_unit_range
from jnn_deploy.models.joints import fold_batch_norms, split_joints

_JOINTS = (1, 2, 3)


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=67, le=1024)] = 224
    width: Annotated[int, msgspec.Meta(ge=1, le=128)] = 64  # filters in the first layer
    vector: Annotated[int, msgspec.Meta(ge=1, le=16384)] = 4096
    conf: Fraction = 0.5


def _layer(inputs: int, outputs: int, kernel: int, pool: bool = False) -> nn.Sequential:
    stride, padding = (4, 2) if kernel == 11 else (1, kernel // 2)
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding)
    return nn.Sequential(conv, nn.ReLU(inplace=True), *[nn.MaxPool2d(3, 2)] * pool)


class AlexNet(Model):
    """The layers that the JNN shares with its Siamese counterpart."""

    task = "recognizer"
    Settings = Settings

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings, w = settings, settings.width
        sizes = ((settings.size, settings.size),)
        self.frame_input = ImageInput("frames", sizes, filter="bilinear")
        self.query_inputs = (ImageInput("query", sizes, filter="bilinear"),)
        self.seq1 = _layer(3, w, 11, pool=True)
        self.seq2 = _layer(w, 3 * w, 5, pool=True)
        self.seq3 = _layer(3 * w, 6 * w, 3)
        self.seq4 = _layer(6 * w, 4 * w, 3)
        self.seq5 = _layer(4 * w, 4 * w, 3, pool=True)
        self.classifier = nn.Sequential(
            nn.Dropout(),
            nn.Linear(4 * w * 36, settings.vector),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(settings.vector, settings.vector),
        )

    @staticmethod
    def read_sizes(state: State) -> dict[str, Any]:
        sizes = {"width": "seq1.0.weight", "vector": "classifier.1.weight"}
        return {name: len(state[key]) for name, key in sizes.items() if key in state}

    def tail(self, x: Tensor) -> Tensor:
        x = self.seq5(self.seq4(x))
        if x.shape[-1] != 6:
            # An adaptive average pool, as the two products that every back end can run.
            pool = nn.functional.adaptive_avg_pool1d(torch.eye(x.shape[-1]).to(x), 6)
            x = pool.T @ x @ pool
        return self.classifier(x.flatten(1))


class JointAlexNet(AlexNet):
    family = "alexnet-jnn"

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        for n, multiple, kernel in ((1, 1, 3), (2, 3, 5), (3, 6, 3)):
            channels = multiple * settings.width
            self.add_module(f"joint{n}", _layer(2 * channels, channels, kernel))
        self.classifier.extend([nn.ReLU(inplace=True), nn.Linear(settings.vector, 1)])

    @classmethod
    def read_settings(cls, state: State) -> dict[str, Any] | None:
        joined = any(key.startswith("joint") for key in state)
        return cls.read_sizes(state) if joined and "seq1.0.weight" in state else None

    def query_maps(self, image: Tensor) -> Iterator[tuple[int, Tensor]]:
        x = to_unit_range(image, self)
        for n in _JOINTS:
            yield n, (x := self.get_submodule(f"seq{n}")(x))

    def front(self, frames: Tensor) -> Tensor:
        return self.seq1(to_unit_range(frames, self))

    def back(self, x: Tensor, joint: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Logits of "same". The last layer's are of "different", as the authors label pairs."""
        return -self.tail(joint(3, self.seq3(joint(2, self.seq2(joint(1, x))))))[:, 0]

    def branch(self, images: Sequence[Tensor]) -> Cache:
        return {f"joint{n}": x for n, x in self.query_maps(images[0])}

    def join(self, frames: Tensor, branch: Cache) -> Tensor:
        return self._crossed(frames, branch).sigmoid()

    def pairs(self, frames: Tensor, queries: Tensor) -> Tensor:
        """Frame i against query i, as in training: logits of "same"."""
        return self._joined(self.front(frames), self.branch([queries]))

    def all_pairs(self, frames: Tensor, queries: Tensor) -> Tensor:
        """Every frame against every query, as in training."""
        return self._crossed(frames, self.branch([queries]))

    def _crossed(self, frames: Tensor, branch: Cache) -> Tensor:
        count = len(branch["joint1"])
        branch = {name: x.repeat(len(frames), 1, 1, 1) for name, x in branch.items()}
        return self._joined(self.front(frames).repeat_interleave(count, 0), branch).view(-1, count)

    def _joined(self, front: Tensor, branch: Cache) -> Tensor:
        def joint(n: int, x: Tensor) -> Tensor:
            return self.get_submodule(f"joint{n}")(torch.cat([x, branch[f"joint{n}"]], dim=1))

        return self.back(front, joint)

    def split(self) -> Stages:
        return SplitAlexNet(self)


class SplitAlexNet(Stages):
    def __init__(self, model: JointAlexNet) -> None:
        super().__init__()
        self.net = fold_batch_norms(model)
        self.joints = split_joints(self.net, _JOINTS)

    def encode(self, images: Sequence[Tensor]) -> Cache:
        maps = self.net.query_maps(images[0])
        return {f"joint{n}": self.joints[n].query_half(x) for n, x in maps}

    def embed(self, frames: Tensor) -> list[Tensor]:
        return [self.joints[1].frame_half(self.net.front(frames))]

    def match(self, features: Sequence[Tensor], cache: Cache) -> Tensor:
        def joint(n: int, x: Tensor) -> Tensor:
            return self.joints[n](x, cache[f"joint{n}"], first=n == 1)

        logits = self.net.back(features[0], joint)
        return logits.unflatten(0, (features[0].shape[0], -1)).float().sigmoid()
