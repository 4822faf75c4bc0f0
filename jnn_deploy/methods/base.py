"""What every method offers. It is written once, for every device.

What only some methods can do, such as tracking and refining, is in `capabilities.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.bundle.hints import Hints
from jnn_deploy.bundle.manifest import MAX_EXAMPLES, OWN_FAMILY, Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.methods.ops import A, Array, Cells, Ops
from jnn_deploy.methods.queries import QueryLike
from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.options.search import Search

Cache = dict[str, Any]  # what a method computes once for an example: mostly tensors, by name


class Bound:
    """The caches of a set of queries, kept where the engine runs. Only its method looks inside."""


B = TypeVar("B", bound=Bound)
Spec = TypeVar("Spec")


class Job(NamedTuple):
    """One call, with the model's defaults filled in.

    A GPU engine gives the method these numbers as device arrays, so that a replay sees new ones.
    """

    search: Search
    conf: Array  # the threshold of each query
    iou: Array | float
    expected: Array | None = None  # windows to verify in place of a search, when tracking
    splits_crowds: bool = True  # a frame that overflows the method's tables is searched in parts
    thorough: bool = False  # the method takes no shortcuts, so that low scores are complete too
    rejections: Rejections | None = None  # for one frame of a video, on a CPU


class Runner(Protocol):
    """What a method needs of an engine outside a search. Inside one, it has `Ops`."""

    manifest: Manifest
    max_queries: int  # examples in one run of a graph

    def run(self, role: str, known: Mapping[str, Array]) -> dict[str, Floats]:
        """One graph's outputs by name. `known` holds its inputs."""

    def resident(self, array: NDArray[np.generic]) -> Array:
        """The array, kept where the engine runs."""

    def asset(self, what: str) -> bytes | None:
        """A file of the bundle that is no graph, if it has that one."""

    def search(self, frames: Sequence[AnyFrame], bound: Bound, job: Job) -> list[Rows]:
        """Run a whole job, and wait for its rows."""


class Method(ABC, Generic[B]):
    """Encodes examples, binds their caches as a `B`, and searches frames for them."""

    match: ClassVar[str] = "appearance"  # what its examples are matched by
    supported_options: ClassVar[frozenset[str]] = frozenset()  # of those that a model may lack
    search_every: ClassVar[float] = 0.0  # seconds between a stream's searches, by default
    exclusive_by_default: ClassVar[bool] = False  # two of its queries never name one object
    follows: ClassVar[bool] = False  # true for a `capabilities.Tracking`
    resizes: ClassVar[bool] = True  # it sees a frame at one size, and not as a pyramid

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @abstractmethod
    def encode(self, engine: Runner, query: QueryLike) -> list[Cache]:
        """A cache for each of the query's examples."""

    @abstractmethod
    def encode_picture(self, engine: Runner, picture: Image.Image) -> Cache:
        """The cache of one picture, with default settings."""

    @abstractmethod
    def bind(self, engine: Runner, queries: Sequence[Sequence[Cache]]) -> B:
        """Stack the caches of each query's examples, and keep them where the engine runs."""

    def search(self, ops: Ops[A], bound: B, job: Job) -> list[A] | Cells[A]:
        """A suppressed table for each frame, or what `Cells.selected` gives. Detectors have it."""
        raise NotImplementedError

    @abstractmethod
    def forward(self, engine: Runner, frames: Pixels, bound: B) -> Floats:
        """The networks' raw output on prepared frames, by which engines are compared and timed."""

    def scores(self, output: Floats) -> Floats:
        """The probabilities in what `forward` gives."""
        return (1 + np.tanh(output / 2)) / 2  # a sigmoid that cannot overflow

    def check(self, options: Mapping[str, object]) -> None:
        """Refuse any option that is set and that it does not support."""
        family = self.manifest.family
        model = "a model of your own" if family == OWN_FAMILY else f"the {family} model"
        for name, value in options.items():
            if value and name not in self.supported_options:
                raise JnnError(
                    f"{model} cannot honour {name}",
                    "use the shipped finder (leave out --engine and --match), or leave that out",
                )

    @property
    def queries_a_run(self) -> int:
        """How many examples to give a graph at once."""
        return MAX_EXAMPLES

    def sizes(self, role: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """The length of every named axis of that graph, from the shapes of its inputs."""
        return {
            axis: size
            for tensor in self.manifest.graphs[role].inputs
            for axis, size in zip(tensor.shape, shapes[tensor.name], strict=True)
            if isinstance(axis, str)
        }

    def usual_sizes(self, role: str) -> dict[str, int]:
        hints = self.manifest.hints or self.default_hints()
        return hints.usual_sizes(role)

    def default_hints(self) -> Hints:
        """What export writes in the manifest. Engines read the hints from there."""
        frame_input = self.manifest.frame_input
        widths, heights = zip(*frame_input.sizes, strict=True)
        usual_width, usual_height = frame_input.typical_size
        return Hints(
            heavy_roles=tuple(role for role in self.manifest.roles if role != "query"),
            axes={
                "frames": (1, 1, "max_batch"),
                "queries": (1, 1, "max_queries"),
                "width": (min(widths), usual_width, max(widths)),
                "height": (min(heights), usual_height, max(heights)),
            },
            axes_by_role={"query": {"queries": (1, 1, 1)}},
        )


def read_spec(manifest: Manifest, kind: type[Spec]) -> Spec:
    """A method's own settings."""
    try:
        return msgspec.convert(manifest.spec, kind)
    except msgspec.ValidationError as error:
        raise JnnError(f"the model's settings are wrong ({error})", "export again") from error
