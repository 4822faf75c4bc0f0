"""The manifest's schema: all that the run time knows about a model."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from jnn_deploy._support.files import sha256
from jnn_deploy.imaging.inputs import ImageInput

FORMAT = 2
MAX_EXAMPLES = 1024  # in one call, over all its queries
MAX_CROPS = 128  # in one run of the finder's verifier

Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
FileName = Annotated[str, Meta(pattern=r"^[^/\\:\x00]+$")]


class Tensor(Struct, frozen=True):
    name: str
    dtype: Literal["uint8", "int32", "float16", "float32"]
    shape: tuple[Count | str, ...]  # a string names an axis that varies
    axes: tuple[str, ...]

    def count(self) -> int:
        """Elements, with each axis that varies taken as 1."""
        return math.prod(n for n in self.shape if isinstance(n, int))

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(n if isinstance(n, int) else sizes[n] for n in self.shape)


class Graph(Struct, frozen=True):
    file: FileName
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    gflop: float = 0.0  # for one picture and one query
    weights: FileName | None = None  # the external data file, if the graph has one


class Plan(Struct, frozen=True):
    """A TensorRT engine file, and what it was built for."""

    graph: str
    file: FileName
    precision: str
    runtime: str
    version: str
    gpu: str
    max_batch: Count
    max_queries: Count


class Origin(Struct, frozen=True):
    path: str  # relative to the manifest
    sha256: str

    @classmethod
    def of(cls, checkpoint: Path, folder: Path) -> "Origin":
        file, home = checkpoint.resolve(), folder.resolve()
        path = Path(os.path.relpath(file, home)) if file.anchor == home.anchor else file
        return cls(path.as_posix(), sha256(file))


class Parity(Struct, frozen=True):
    """The largest difference from the eager model's output on the probe."""

    precision: str
    engine: str
    error: float


class FinderSpec(Struct, frozen=True, kw_only=True):
    """How a two-stage model is run. docs/bundle.md explains each stage."""

    strides: tuple[Count, Count]  # of the scout's two heads
    side: Count  # of a template, in cells
    sizes: tuple[float, ...]  # an example's longer side on its templates, in cells
    turn: float  # degrees between turned templates
    crop: Count  # the verifier's input
    window: Count  # the middle of that, which a thing spans
    sheet: tuple[Count, Count] = (2048, 2048)  # the largest input of the scout
    templates_a_run: Count = 96
    floor: float = -4.0  # the least logit of a place
    sure: float = 0.0  # every place above this is verified
    least_places: Count = 12  # and so are the best few
    own_places: Count = 2  # and each example's best
    rivals: Count = 4  # the examples that a crop is compared with
    second_look: float = -4.0  # the verifier's logit from which it looks again
    gain: float = 1.0  # these two calibrate its logits
    offset: float = 0.0

    @property
    def least_size(self) -> float:
        return self.strides[0] * self.sizes[0]


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    task: Literal["detector", "recognizer"]
    family: str
    settings: dict[str, Any]
    frame_input: ImageInput
    query_inputs: Annotated[tuple[ImageInput, ...], Meta(min_length=1)]
    finder: FinderSpec | None = None
    stride: Count = 1  # input pixels to a cell of a detector's head
    conf: Fraction = 0.5
    iou: Fraction = 0.45
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    graphs: dict[str, Graph] = {}  # by role: "query", "frame", "match"; "frame.fp16" is a variant
    files: dict[FileName, str] = {}  # SHA-256 by name
    probe: FileName | None = None
    checkpoint: Origin | None = None
    parity: tuple[Parity, ...] = ()
    plans: tuple[Plan, ...] = ()
    seal: str = ""  # a hash of what must agree with the graphs

    def graph(self, role: str, precision: str) -> Graph:
        """The variant in this precision, or else the FP32 source."""
        return self.graphs.get(f"{role}.{precision}", self.graphs[role])

    @property
    def roles(self) -> tuple[str, ...]:
        """A detector's frame graph holds its joints. A recognizer's stops short of them."""
        if self.finder:
            return ("query", "template", "frame", "joint", "crop", "compare")
        return ("query", "frame") if self.task == "detector" else ("query", "frame", "match")

    @property
    def heavy_roles(self) -> tuple[str, ...]:
        """Those with variants. The others run once a query, or are too light to gain."""
        return ("frame", "joint", "crop") if self.finder else self.roles[1:]

    def axis_ranges(self, role: str, frames: int, queries: int) -> dict[str, tuple[int, int, int]]:
        """The least, the usual and the largest length of each axis that varies in that graph."""
        widths, heights = zip(*self.frame_input.sizes, strict=True)
        width, height = self.frame_input.typical_size
        queries = 1 if role == "query" else queries
        if not (spec := self.finder):
            return {
                "frames": (1, 1, frames),
                "queries": (1, queries if role == "match" else 1, queries),
                "width": (min(widths), width, max(widths)),
                "height": (min(heights), height, max(heights)),
            }
        count, stride = len(spec.sizes), spec.strides[0]
        return {
            "queries": (1, 1, 1 if role == "query" else MAX_EXAMPLES),
            "width": (32, 1920, spec.sheet[0]),
            "height": (32, 1088, spec.sheet[1]),
            "columns": (2, 1920 // stride, spec.sheet[0] // stride),
            "rows": (2, 1088 // stride, spec.sheet[1] // stride),
            "templates": (count, count, spec.templates_a_run),
            "crops": (1, 16, MAX_CROPS),
            "pairs": (1, 16, MAX_CROPS * spec.rivals),
        }

    def usual_sizes(self, role: str) -> dict[str, int]:
        return {axis: lengths[1] for axis, lengths in self.axis_ranges(role, 1, 1).items()}

    def output_sizes(self, role: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """The length of every axis of that graph, from the shapes of its inputs."""
        sizes = {
            axis: size
            for tensor in self.graphs[role].inputs
            for axis, size in zip(tensor.shape, shapes[tensor.name], strict=True)
            if isinstance(axis, str)
        }
        for cells, pixels in (("rows", "height"), ("columns", "width")):
            if pixels in sizes:
                sizes[cells] = sizes[pixels] // self.stride
                sizes[f"coarse_{cells}"] = sizes[cells] // 2
        return sizes

    @property
    def cache_bytes(self) -> int:
        """For one example picture."""
        return sum(4 * tensor.count() for tensor in self.graphs["query"].outputs)

    @property
    def queries_a_run(self) -> int:
        """How many queries to give a graph at once, so that a run's memory stays modest."""
        if self.finder:
            return MAX_EXAMPLES
        most = 64 if self.task == "detector" else 256
        return max(1, min(most, (48 << 20) // self.cache_bytes))
