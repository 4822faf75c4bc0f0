"""What a method may ask of an engine during a search: its graphs, and a few primitives.

On a CPU each call does its work. On a GPU, and for a standalone file, the calls are recorded once
and replayed, so a method never looks into an array, and never branches on what a frame holds.

A *table* is an array of rows as in geometry/rows.py. Its length may be fixed, so some may be dead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jnn_deploy.geometry.suppression import Rule
from jnn_deploy.imaging.octaves import Atlas
from jnn_deploy.imaging.views import Rect, View

MAX_CROPS = 128  # in one warp


class Array(Protocol):
    """An array of the engine's own kind, or a NumPy array, which it takes as a constant."""

    @property
    def dtype(self) -> DTypeLike: ...


A = TypeVar("A", bound=Array)  # the engine's own kind


class Cells(ABC, Generic[A]):
    """Collects the boxes that pass their threshold, in frame pixels, and then applies NMS.

    `owners` has a row for each example: its query, and its number in that query.
    """

    @abstractmethod
    def decode(
        self, head: A, anchors: Array, owners: NDArray[np.int32], views: Sequence[View]
    ) -> None:
        """Add a head of [views, examples, anchors, 5, H, W], by the paper's equations 2 to 6."""

    @abstractmethod
    def add_boxes(
        self, boxes: A, logits: A, owners: NDArray[np.int32], views: Sequence[View]
    ) -> None:
        """Boxes [views, examples, K, 4] in the input's pixels, and logits [views, examples, K]."""

    @abstractmethod
    def selected(self) -> "list[A] | Cells[A]":
        """What a search is to return: a table for each frame, or itself if NMS comes later."""


class Ops(ABC, Generic[A]):
    sizes: tuple[tuple[int, int], ...]  # the width and height of each frame
    max_batch = 1  # views in one run

    @abstractmethod
    def run(self, role: str, known: Mapping[str, Array]) -> dict[str, A]:
        """A graph's outputs, which last until it runs again. `known` holds its inputs."""

    @abstractmethod
    def resize(self, views: Sequence[View]) -> A:
        """The frame graph's input, for views that share its size."""

    @abstractmethod
    def atlas(self, frame: int, region: Rect, layout: Atlas) -> A:
        """[1, height, width, 3]: levels of that region's pyramid, laid out on one picture."""

    @abstractmethod
    def warp(self, regions: Sequence[Rect], windows: A, side: int, widening: float) -> A:
        """[rows, side, side, 3]: a crop at each row's pose, widened by that factor.

        `regions` has one for each frame, and a pose is relative to the region of its frame.
        """

    @abstractmethod
    def suppress(self, rows: A, rule: Rule, limit: Array | float = 0.0, bucket: str = "") -> A:
        """See `suppression.suppressed`.

        Name a capacity `bucket` if each row that survives will cost much. An engine whose shapes
        are fixed then keeps the table as short as recent frames allow.
        """

    @abstractmethod
    def in_batches(self, work: Callable[[A], Sequence[A]], rows: A) -> list[A]:
        """Call `work` on batches of a suppressed table, and concatenate each of its results.

        A CPU does several batches at once, so `work` may run only the hints' `batched_roles`.
        """

    @abstractmethod
    def joined(self, parts: Iterable[Sequence[A]]) -> list[A]:
        """Concatenate the parts' first arrays, their second arrays, and so on.

        A part is copied before the next is made, so the parts may be outputs of one graph.
        """

    @abstractmethod
    def cells(self, conf: Array, iou: Array | float, exclusive: bool, most: int) -> Cells[A]:
        """`most` bounds the boxes that meet in one NMS."""

    def run_for_chosen(
        self, role: str, known: Mapping[str, Array], indices: Mapping[str, A], chosen: A
    ) -> A:
        """A graph's one output, which has a row for each element of its inputs `indices`.

        `chosen` has as many elements. Where one is negative, the row need not be computed.
        """
        (output,) = self.run(role, {**known, **indices}).values()
        return output

    def without_rejected(self, candidates: A, region: Rect) -> A:
        """A suppressed table, less what the job's `rejections` hold. It is about to be verified."""
        return candidates

    def capacity_for(self, values: A, above: float, most: int) -> int:
        """A length for a table with a row for each of the values `above` that, or else `most`."""
        return most

    def note_if_full(self, rows: A) -> None:
        """For a sorted table that a graph has cut to its length, as `suppress` notes for its own.

        If even its last row is sure, the frame is searched again in parts, or the user is told.
        """

    def is_empty(self, rows: A) -> bool:
        """True only where it is known already that a suppressed table has no living row."""
        return False

    def is_full(self, rows: A) -> bool:
        """True only where it is known already that a table, best first, has no dead row."""
        return False
