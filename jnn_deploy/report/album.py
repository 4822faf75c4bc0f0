"""The review page's pictures: which frames it gets, how large, and their JPEGs in base64."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from jnn_deploy.query import Query
from jnn_deploy.report.events import Happening
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.media import jpeg_base64, upright_crop
from jnn_deploy.report.review import Review

MOST_CARDS = 10_000  # the best get pictures, and so do all that were judged
MOST_EVENTS = 2000  # the first get pictures
MOST_EMPTY_PICTURES = 500  # of pictures with no detection, on which a missed object may be added
_MOST_MOMENTS = 600  # further frames of video, for clicks on the timeline
_LEAST_STEP = 0.5  # seconds between those
_CROP_SIDE = 144  # px
# What a crop shows around its box, as a share of the box's longer side.
_CARD_MARGIN = 0.12
_EVENT_MARGIN = 0.4
_FRAME_PIXELS = 400_000_000  # over all whole frames: about 40 MB
_USUAL_ASPECT = 0.6  # a frame's height over its width
_LEAST_SIDE = 256
_MOMENT_SIDE = 640
_USUAL_SIDE = 1280
_LARGEST_SIDE = 6000
_LEGIBLE_OBJECT = 40  # px: a large picture keeps enough detail for its usual object to be this size

_ByRow = dict[int, list[int]]


class Album:
    """Give `add_frame` the picture of each of a footage's `rows`."""

    def __init__(self, review: Review, events: Sequence[Happening]) -> None:
        self.crops: dict[tuple[int, int], str] = {}  # by footage and card
        self.frames: dict[tuple[int, int], str] = {}  # by footage and row
        self.events: dict[tuple[int, int | None], str] = {}  # by footage and box
        self.queries: dict[str, str] = {}  # by name
        self._review = review
        all_footage = review.results.footage

        # These have an entry for each footage.
        self._cards_in = _pictured_cards(review)
        self._event_boxes_in = _pictured_events(all_footage, events)
        self._moments = _moments(all_footage)
        empty = [n for n, each in enumerate(all_footage) if each.still and not len(each.boxes)]
        with_added = [n for n, added in enumerate(review.added) if added]
        for number in (*empty[:MOST_EMPTY_PICTURES], *with_added):
            self._cards_in[number].setdefault(0, [])

        frames = sum(map(len, (*self._cards_in, *self._event_boxes_in)))
        self._affordable_side = math.sqrt(_FRAME_PIXELS / _USUAL_ASPECT / max(1, frames))
        self._legible_scale = _legible_scale(all_footage)

    def rows(self, number: int) -> set[int]:
        return {*self._cards_in[number], *self._event_boxes_in[number], *self._moments[number]}

    def add_frame(self, number: int, row: int, picture: Image.Image) -> None:
        footage = self._review.results.footage[number]
        for card in self._cards_in[number].get(row, ()):
            pose = footage.pose(self._review.cards[number].best_box[card])
            crop = upright_crop(picture, pose, _CARD_MARGIN)
            self.crops[number, card] = _small_jpeg(crop, _CROP_SIDE, quality=80)
        for box in self._event_boxes_in[number].get(row, ()):
            crop = upright_crop(picture, footage.pose(box), _EVENT_MARGIN)
            self.events[number, box] = _small_jpeg(crop, _CROP_SIDE, quality=70)

        if row in self._cards_in[number] or row in self._event_boxes_in[number]:
            self.frames[number, row] = _small_jpeg(picture, self._side(footage), quality=65)
        elif row in self._moments[number]:
            self.frames[number, row] = _small_jpeg(picture, _MOMENT_SIDE, quality=55)

    def add_query(self, query: Query) -> None:
        if query.pictures:
            self.queries[query.name] = _small_jpeg(query.pictures[0], _CROP_SIDE, quality=85)

    def _side(self, footage: Footage) -> float:
        """The more whole frames there are, the smaller each one is."""
        wanted: float = _USUAL_SIDE
        if footage.still:
            wanted = np.clip(self._legible_scale * footage.size.max(), _USUAL_SIDE, _LARGEST_SIDE)
        return max(_LEAST_SIDE, min(wanted, self._affordable_side))


def _pictured_cards(review: Review) -> list[_ByRow]:
    """By the row of their best box."""
    best_boxes = [
        footage.boxes[cards.best_box]
        for footage, cards in zip(review.results.footage, review.cards, strict=True)
    ]
    scores = np.sort(np.concatenate([boxes.confidence for boxes in best_boxes]))
    least_score = scores[-MOST_CARDS:].min(initial=1)
    pictured = []
    for boxes, owners in zip(best_boxes, review.owners, strict=True):
        cards_in = defaultdict[int, list[int]](list)
        for card in {*np.flatnonzero(boxes.confidence >= least_score).tolist(), *owners}:
            cards_in[int(boxes.frame[card])].append(card)
        pictured.append(dict(cards_in))
    return pictured


def _pictured_events(all_footage: Sequence[Footage], events: Sequence[Happening]) -> list[_ByRow]:
    pictured: list[_ByRow] = [{} for _ in all_footage]
    for number, box in {(event.footage, event.box) for event in events[:MOST_EVENTS]}:
        if box is not None:
            row = int(all_footage[number].boxes.frame[box])
            pictured[number].setdefault(row, []).append(box)
    return pictured


def _moments(all_footage: Sequence[Footage]) -> list[set[int]]:
    """Rows at even steps through the time in which anything is on screen."""
    with_boxes = [np.unique(footage.boxes.frame) for footage in all_footage]
    seconds = sum(
        float((footage.end - footage.start)[rows].sum())
        for footage, rows in zip(all_footage, with_boxes, strict=True)
    )
    step = max(_LEAST_STEP, seconds / _MOST_MOMENTS)
    moments = []
    for footage, rows in zip(all_footage, with_boxes, strict=True):
        lengths = (footage.end - footage.start)[rows]
        _, first = np.unique((lengths.cumsum() - lengths) // step, return_index=True)
        moments.append(set() if footage.still else set(rows[first].tolist()))
    return moments


def _legible_scale(all_footage: Sequence[Footage]) -> float:
    """At which the pictures' usual object can be made out."""
    boxes = [footage.boxes.xyxy for footage in all_footage if footage.still]
    xyxy = np.concatenate([np.zeros((0, 4)), *boxes])
    if len(xyxy) == 0:
        return 0.5
    return _LEGIBLE_OBJECT / max(1.0, float(np.median((xyxy[:, 2:] - xyxy[:, :2]).max(1))))


def _small_jpeg(picture: Image.Image, longest_side: float, quality: int) -> str:
    scale = min(1.0, longest_side / max(picture.size))
    width = max(1, round(picture.width * scale))
    height = max(1, round(picture.height * scale))
    small = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    return jpeg_base64(small, quality)
