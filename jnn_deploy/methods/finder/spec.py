"""The finder's part of a manifest, and the small tables that its graphs are given."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from jnn_deploy.bundle.manifest import Count

PEAKS = 2048  # the most from one run of the joint
MOST_RIVALS = 4


class FinderSpec(Struct, frozen=True, kw_only=True):
    """docs/bundle.md explains each stage. A default is what a format 2 bundle means."""

    strides: tuple[Count, Count]  # of the scout's two heads
    side: Count  # of a template, in cells
    sizes: tuple[float, float, float]  # an example's longer side on its templates, in cells
    turn: float  # degrees between turned templates
    crop: Count  # the verifier's input
    window: Count  # the middle of that, which a thing spans
    sheet: tuple[Count, Count] = (2048, 2048)  # the largest input of the scout
    templates_a_run: Count = 96
    floor: float = -4.0  # the least logit of a candidate
    size_prior: float = 0.0  # added to that logit for each halving: large places are few
    sure: float = 0.0  # every candidate above this is verified
    least_places: Count = 12  # and so are the best few
    own_places: Count = 2  # and each example's best; of large ones, half as many
    first_look: Literal["crop", "screen"] = "crop"  # the graph that embeds a candidate at first
    first_rivals: Count = MOST_RIVALS  # the examples that a crop is compared with at first
    rivals: Count = MOST_RIVALS  # and at the second look
    second_look: float = -4.0  # the verifier's logit from which it looks again
    same_place: float = 0.5  # candidates that overlap this much, at about one angle, are one
    same_thing: float = 0.6  # the same, once the verifier has corrected them
    gain: float = 1.0  # these three calibrate its logits
    offset: float = 0.0
    size_gain: float = 0.0  # for each octave of a thing's size
    scenery_logit: float | None = None  # what an example may score on scenery at no cost

    @property
    def embedders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(("crop", self.first_look)))

    @property
    def least_size(self) -> float:
        return self.strides[0] * self.sizes[0]


class Trait(IntEnum):
    """The columns of a table with a row for each example."""

    FILL_X, FILL_Y = 0, 1  # how much of a window it spans
    REACH, TURNS = 2, 3  # it may lie this many radians from any of so many even turns
    QUERY, NUMBER, VARIANT = 4, 5, 6
    UNLIKE = 7
    HANDICAP = 8  # taken from its logits
    INDEX = 9


class Limit(IntEnum):
    """The elements of a vector of settings."""

    FLOOR, SURE, LEAST_PLACES, OWN_PLACES, SECOND_LOOK, GAIN, OFFSET, SIZE_GAIN = range(8)
    EXCLUSIVE = 8
    OWN_RIVALS = 9  # a crop is compared only with its own query's examples
