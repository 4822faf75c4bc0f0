"""The part of a manifest that tells engines and export how to build and run its graphs."""

from typing import Literal

from msgspec import Struct

# A number, or the name of a limit that is chosen when a TensorRT plan is built.
Length = int | Literal["max_batch", "max_queries"]
AxisRanges = dict[str, tuple[Length, Length, Length]]  # by axis: least, usual and largest


class Quantisation(Struct, frozen=True):
    """What suits one graph when it is converted to a lower precision."""

    stems: bool = False  # quantise large kernels on few channels too: a light network is slow there
    head: bool = False  # its last layers can be rounded too
    floats: bool = False  # it gets no INT8 variant
    weights_only: bool = (
        False  # INT8 needs no calibration, since activations are rounded as it runs
    )
    outliers: bool = False  # its rare, huge activations mean little, so they may be clipped hard
    mixed: bool = False  # the layers that INT8 leaves in floats gain from BF16


class Hints(Struct, frozen=True, kw_only=True):
    """A graph is named by its role."""

    # These get FP16 and INT8 variants. The others run once a query, or are too light to gain.
    heavy_roles: tuple[str, ...]
    # These are large and seldom needed, so they are loaded at their first run.
    lazy_roles: tuple[str, ...] = ()
    # These meet too many shapes to be compiled for each.
    open_roles: tuple[str, ...] = ()
    # These run inside `Ops.in_batches`, so several threads may run them at once.
    batched_roles: tuple[str, ...] = ()
    # This one only slides templates over a feature map, so it can be rewritten as a convolution.
    sliding_role: str | None = None
    # False if the model's time goes to matrix products, and not to convolutions.
    convolves: bool = True
    quantisation: Quantisation = Quantisation(mixed=True)
    quantisation_by_role: dict[str, Quantisation] = {}  # exceptions to `quantisation`
    axes: AxisRanges
    axes_by_role: dict[str, AxisRanges] = {}  # exceptions to `axes`

    def quantisation_of(self, role: str) -> Quantisation:
        return self.quantisation_by_role.get(role, self.quantisation)

    def axis_ranges(
        self, role: str, max_batch: int, max_queries: int
    ) -> dict[str, tuple[int, int, int]]:
        """The least, the usual and the largest length of each axis, within these limits."""
        limits = {"max_batch": max_batch, "max_queries": max_queries}

        def number(length: Length) -> int:
            return length if isinstance(length, int) else limits[length]

        ranges = self.axes | self.axes_by_role.get(role, {})
        return {
            axis: (number(least), number(usual), number(largest))
            for axis, (least, usual, largest) in ranges.items()
        }

    def usual_sizes(self, role: str) -> dict[str, int]:
        ranges = self.axis_ranges(role, max_batch=1, max_queries=1)
        return {axis: usual for axis, (_, usual, _) in ranges.items()}
