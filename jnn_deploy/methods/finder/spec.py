"""The finder's part of a manifest, and the small tables that its graphs are given."""

from enum import IntEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from jnn_deploy.bundle.manifest import Count

PEAKS = 2048  # the most from one run of the joint
MOST_RIVALS = 4  # examples that one crop is compared with
NO_LIMIT = -1e3  # nothing falls under it
# Objects that may be rotated by more degrees than this are often loose parts, lying on any side.
FACE_ON_ROTATION = 60


class FinderSpec(Struct, frozen=True, kw_only=True):
    """docs/bundle.md explains each stage. A default is what a format 2 bundle means."""

    strides: tuple[Count, Count]  # of the proposal network's two heads
    side: Count  # of a template, in cells
    sizes: tuple[float, float, float]  # an example's longer side on its templates, in cells
    turn: float  # degrees between turned templates
    crop: Count  # the verifier's input
    window: Count  # the middle of that, which an object spans
    outlines: bool = False  # an example with a flat border is padded with another colour
    sheet: tuple[Count, Count] = (2048, 2048)  # the largest input of the proposal network
    templates_a_run: Count = 96
    floor: float = -4.0  # the least logit of a candidate
    size_prior: float = 0.0  # added to that logit for each halving: large candidates are few
    sure: float = 0.0  # every candidate above this is verified
    least_places: Count = 12  # and so are the best few
    own_places: Count = 2  # and each example's best; of large ones, half as many
    first_look: Literal["crop", "screen"] = "crop"  # the embedder of coarse verification
    first_rivals: Count = MOST_RIVALS  # examples for each crop in coarse verification
    rivals: Count = MOST_RIVALS  # and in fine verification
    further_looks: Annotated[int, Meta(ge=0, le=2)] = 0  # at a window that has not settled
    second_look: float = -4.0  # the coarse logit from which a candidate is verified finely
    # These three spare the verifier what is unlikely to change the answer. See `Shortcut`.
    least_lead: float = NO_LIMIT
    least_promise: float = NO_LIMIT
    further_promise: float = NO_LIMIT
    same_place: float = 0.5  # candidates that overlap this much, at about one angle, are one
    same_thing: float = 0.6  # the same, once the verifier has corrected them
    gain: float = 1.0  # these three calibrate its logits
    offset: float = 0.0
    size_gain: float = 0.0  # for each octave of an object's size
    scenery_logit: float | None = None  # what an example may score on background unpunished

    @property
    def embedders(self) -> tuple[str, ...]:
        """The roles of the graphs that embed crops."""
        return tuple(dict.fromkeys(("crop", self.first_look)))

    @property
    def least_size(self) -> float:
        """The smallest object that is found without enlarging the frame, in pixels."""
        return self.strides[0] * self.sizes[0]


class Trait(IntEnum):
    """The columns of a table with a row for each example."""

    FILL_X = 0  # the share of a window's width that it spans
    FILL_Y = 1  # and of its height
    REACH = 2  # radians that it may be rotated from any of its turns
    TURNS = 3  # the number of evenly spaced angles at which it may lie
    QUERY = 4
    NUMBER = 5  # of its picture in the query
    VARIANT = 6  # mirrored, negative, both or neither
    UNLIKE = 7  # 1 for a negative example
    SCORE_OFFSET = 8  # its score offset, which is subtracted from its logits
    INDEX = 9  # its own row


FILL = slice(Trait.FILL_X, Trait.FILL_Y + 1)


class Limit(IntEnum):
    """The elements of a vector of settings."""

    # These eight are the fields of `FinderSpec` with the same names.
    FLOOR = 0
    SURE = 1
    LEAST_PLACES = 2
    OWN_PLACES = 3
    SECOND_LOOK = 4
    GAIN = 5
    OFFSET = 6
    SIZE_GAIN = 7
    # These two depend on the call.
    EXCLUSIVE = 8
    OWN_RIVALS = 9  # a crop is compared only with its own query's examples


class Shortcut(IntEnum):
    """The elements of a vector of the fields of `FinderSpec` with the same names."""

    LEAST_LEAD = 0  # a rival's likeness to a crop, less the best one, from which it is compared
    LEAST_PROMISE = 1  # of a coarsely verified candidate, for it to be verified finely
    FURTHER_PROMISE = 2  # of an unsettled window, for it to be verified once more
