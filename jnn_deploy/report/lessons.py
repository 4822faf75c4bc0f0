"""The whole frames on which taught queries are tried, with what the review says of each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import poses
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels, to_pixels
from jnn_deploy.report import media
from jnn_deploy.report.footage import Boxes
from jnn_deploy.report.matching import WRONG
from jnn_deploy.report.review import Review

MOST_FRAMES = 60  # those with no decision make up the number, since they show side effects
_MOST_PIXELS = 300_000_000  # of all frames together
_Frame = tuple[int, int]  # a footage's number, and a row of it


class Case(NamedTuple):
    """A decision about one query: it must find this object, or it must not."""

    query: str
    is_right: bool
    box: Floats
    crop: Image.Image


class NamedBoxes(NamedTuple):
    names: Sequence[str]
    xyxy: Floats


class Lesson(NamedTuple):
    label: str  # for a person to find the frame by
    pixels: Pixels
    options: Mapping[str, Any]  # of the search that made its results
    cases: list[Case]
    reported: NamedBoxes  # all of its results' boxes
    counted: NamedBoxes  # those that count, under their final queries


class _Decision(NamedTuple):
    pose: poses.Poses
    right: str | None  # the query that must find it
    wrong: str | None  # and the one that must not
    score: float

    @property
    def surprise(self) -> float:
        """High for a sure detection that was rejected, and for a weak one that was confirmed."""
        return 1 - self.score if self.wrong is None else self.score


def read_lessons(review: Review, locator: media.Locator) -> tuple[list[Lesson], int]:
    """Also gives the number of frames with decisions that there was no room for."""
    decisions_in = _decisions(review)
    if not decisions_in:
        return [], 0
    all_footage = review.results.footage
    chosen = _chosen_frames(review, decisions_in)
    rows_of = defaultdict[int, list[int]](list)
    for number, row in chosen:
        rows_of[number].append(row)
    lessons = []
    for number, rows in sorted(rows_of.items()):
        footage = all_footage[number]
        path = locator.locate(footage.source)
        if path is not None:
            for row, picture in media.pictures(footage, path, rows):
                decisions = decisions_in.get((number, row), [])
                lessons.append(_lesson(review, number, row, picture, decisions))
        elif any((number, row) in decisions_in for row in rows):
            raise JnnError(
                f"the pictures of {footage.source} were not found", "give their folder with --media"
            )
    return lessons, len(decisions_in.keys() - set(chosen))


def _decisions(review: Review) -> dict[_Frame, list[_Decision]]:
    names = review.results.names
    decisions_in = defaultdict[_Frame, list[_Decision]](list)
    for number, footage in enumerate(review.results.footage):
        for card, owner in review.owners[number].items():
            box = review.cards[number].best_box[card]
            found_by = footage.boxes.query[box]
            decision = _Decision(
                footage.pose(box),
                right=None if owner == WRONG else names[owner],
                wrong=None if owner == found_by else names[found_by],
                score=float(footage.boxes.confidence[box]),
            )
            decisions_in[number, int(footage.boxes.frame[box])].append(decision)
        for added in review.added[number]:
            pose = poses.from_boxes(np.array(added.xyxy, np.float32))
            decisions_in[number, 0].append(_Decision(pose, names[added.query], None, score=0.0))
    return dict(decisions_in)


def _chosen_frames(review: Review, decisions_in: Mapping[_Frame, list[_Decision]]) -> list[_Frame]:
    """Those whose decisions differ most from the scores come first."""

    def surprise(frame: _Frame) -> float:
        return max(each.surprise for each in decisions_in[frame])

    all_footage = review.results.footage
    frames = sorted(decisions_in, key=surprise, reverse=True)[:MOST_FRAMES]
    others = [
        (number, row)
        for number, footage in enumerate(all_footage)
        for row in sorted({0, *footage.boxes.frame[review.cards[number].best_box].tolist()})
        if (number, row) not in decisions_in
    ]
    wanted = min(len(others), MOST_FRAMES - len(frames))
    frames += [others[n * len(others) // wanted] for n in range(wanted)]
    pixels = np.cumsum([all_footage[number].size[row].prod() for number, row in frames])
    return frames[: max(1, int((pixels <= _MOST_PIXELS).sum()))]


def _lesson(
    review: Review, number: int, row: int, picture: Image.Image, decisions: Sequence[_Decision]
) -> Lesson:
    footage = review.results.footage[number]
    cases = []
    for decision in decisions:
        box = poses.upright_boxes(decision.pose).clip(0, picture.size * 2)
        crop = media.upright_crop(picture, decision.pose)
        if decision.right is not None:
            cases.append(Case(decision.right, is_right=True, box=box, crop=crop))
        if decision.wrong is not None:
            cases.append(Case(decision.wrong, is_right=False, box=box, crop=crop))

    def in_this_frame(boxes: Boxes) -> NamedBoxes:
        own = boxes[boxes.in_frame(row)]
        return NamedBoxes([review.results.names[query] for query in own.query], own.xyxy)

    return Lesson(
        label=footage.label if footage.still else f"{footage.source} at {footage.start[row]:.2f} s",
        pixels=to_pixels(picture),
        options=footage.search_options,
        cases=cases,
        reported=in_this_frame(footage.boxes),
        counted=in_this_frame(review.counted(number).footage.boxes),
    )
