"""A frame's pyramid, laid out on a few atlases of bounded size for the proposal network.

A large level is tiled over several atlases. The small levels are packed together on one.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import DEAD, Floats
from jnn_deploy.imaging.octaves import Atlas, Panel
from jnn_deploy.imaging.views import Rect, region_of
from jnn_deploy.methods.finder.spec import FinderSpec
from jnn_deploy.options.search import Search

_GUTTER = 32  # pixels between packed levels
_HALO = 64  # pixels that a cell at the edge of a tile's own part needs to see
_ALIGNMENT = 16  # the network's input is a multiple of this on each side
_MIN_SIDE = 32  # of that input
_PACKED_SHARE = 0.6  # of an atlas's sides: a level that is no larger is packed with others
_MAX_PRIOR_OCTAVES = 3  # `size_prior` is added for so many halvings at most
_FULL_HD = (1920, 1080)
_MAX_TILES = 128
_FINE = 0  # the head that runs on the first level alone
_COARSE = 1  # the head that runs on every level


class Pass(NamedTuple):
    """One run of the proposal network."""

    atlas: Atlas
    heads: tuple[int, ...]


class _Span(NamedTuple):
    """A tile along one axis of a level."""

    start: int
    length: int
    own_start: int  # within the tile: the part whose cells no other tile reports
    own_end: int


def min_object_size(
    spec: FinderSpec, size: tuple[int, int], search: Search, smallest_example: int
) -> float:
    """In video the default grows beyond 1080p, but never past the smallest example."""
    min_size = search.min_size or spec.least_size
    if search.is_video and not search.min_size:
        left, top, right, bottom = region_of(search.roi, *size)
        width = right - left
        height = bottom - top
        by_side = max(width, height) / _FULL_HD[0]
        by_area = math.sqrt(width * height / math.prod(_FULL_HD))
        grown = spec.least_size * min(by_side, by_area)
        min_size = max(min_size, min(grown, smallest_example))
    return min(min_size, search.max_size or min_size)


@lru_cache(maxsize=64)
def cell_geometry(
    spec: FinderSpec, layout: Atlas, stride: int, ignored: tuple[Rect, ...]
) -> Floats:
    """[4, rows, columns]: each cell's x, y and side in the region's pixels, and its prior logit."""
    xs, ys = ((np.arange(length // stride) + 0.5) * stride for length in layout.size)
    cells = np.zeros((4, len(ys), len(xs)), np.float32)
    x, y, sides, priors = cells  # views
    sides[:] = 1
    priors[:] = DEAD
    for panel in layout.panels:
        left, top, right, bottom = (edge // stride for edge in panel.owned)
        owned = np.s_[top:bottom, left:right]
        scale = 2**panel.octave
        x[owned] = ((xs[left:right] - panel.box[0]) * panel.step + panel.left) * scale
        y[owned] = ((ys[top:bottom, None] - panel.box[1]) * panel.step + panel.top) * scale
        side = stride * panel.step * scale
        sides[owned] = side
        halvings = max(math.log2(side / spec.strides[_COARSE]), 0)
        priors[owned] = spec.size_prior * min(halvings, _MAX_PRIOR_OCTAVES)
    for left, top, right, bottom in ignored:
        priors[(x >= left) & (x < right) & (y >= top) & (y < bottom)] = DEAD
    return cells


@lru_cache(maxsize=64)
def plan_passes(
    spec: FinderSpec, width: int, height: int, min_size: float, max_size: float | None
) -> tuple[Pass, ...]:
    """For a region of this size. Each level is half as large as the one before."""
    largest_object = min(max_size or math.inf, 1.1 * max(width, height))
    smallest_for_coarse_head = spec.strides[_COARSE] * spec.sizes[0] / 1.12
    max_packed_width, max_packed_height = (side * _PACKED_SHARE for side in spec.sheet)

    def needs_coarse_head(zoom: float) -> bool:
        return smallest_for_coarse_head / zoom < largest_object

    zoom = spec.least_size / min_size
    heads = (_FINE, _COARSE) if needs_coarse_head(zoom) else (_FINE,)
    passes = _tiled(spec, width, height, zoom, heads)
    packed_zooms = []
    zoom /= 2
    while needs_coarse_head(zoom):
        if width * zoom <= max_packed_width and height * zoom <= max_packed_height:
            packed_zooms.append(zoom)
        else:
            passes += _tiled(spec, width, height, zoom, (_COARSE,))
        zoom /= 2
    if len(passes) > _MAX_TILES:
        raise JnnError(
            f"a {width}x{height} frame is too large to search for objects of {min_size:g} px",
            "raise min_size, or give a roi",
        )
    if packed_zooms:
        passes.append(_packed(width, height, packed_zooms))
    return tuple(passes)


def _tiled(
    spec: FinderSpec, width: int, height: int, zoom: float, heads: tuple[int, ...]
) -> list[Pass]:
    passes = []
    for down in _spans(_scaled(height, zoom), spec.sheet[1]):
        for across in _spans(_scaled(width, zoom), spec.sheet[0]):
            panel = _panel(
                zoom,
                start=(across.start, down.start),
                box=(0, 0, across.length, down.length),
                owned=(across.own_start, down.own_start, across.own_end, down.own_end),
            )
            size = _aligned(across.length), _aligned(down.length)
            passes.append(Pass(Atlas(size, (panel,)), heads))
    return passes


def _spans(length: int, max_length: int) -> list[_Span]:
    """Overlapping tiles of equal length, so that the network meets few shapes."""
    if length <= max_length:
        return [_Span(start=0, length=length, own_start=0, own_end=_aligned(length))]
    count = math.ceil(length / (max_length - 2 * _HALO - _ALIGNMENT))
    own_length = _aligned(math.ceil(length / count))
    tile_length = own_length + 2 * _HALO
    last_start = _aligned(length) - tile_length
    spans = []
    for number in range(count):
        start = max(0, min(number * own_length - _HALO, last_start))
        own_start = number * own_length - start
        spans.append(
            _Span(start, min(tile_length, length - start), own_start, own_start + own_length)
        )
    return spans


def _packed(width: int, height: int, zooms: list[float]) -> Pass:
    """The largest level, the next beside it, and the rest in a row under that."""
    panels: list[Panel] = []
    x = y = 0
    for zoom in zooms:
        level_width = _scaled(width, zoom)
        level_height = _scaled(height, zoom)
        right = x + _aligned(level_width)
        bottom = y + _aligned(level_height)
        box = x, y, x + level_width, y + level_height
        panels.append(_panel(zoom, start=(0, 0), box=box, owned=(x, y, right, bottom)))
        if len(panels) == 2:
            y = bottom + _GUTTER
        else:
            x = right + _GUTTER
    size = max(panel.owned[2] for panel in panels), max(panel.owned[3] for panel in panels)
    return Pass(Atlas(size, tuple(panels)), (_COARSE,))


def _panel(zoom: float, start: tuple[int, int], box: Rect, owned: Rect) -> Panel:
    """It is sampled from the smallest octave that is at least as large as its level."""
    octave = max(0, math.floor(math.log2(1 / zoom) + 1e-9))
    step = 1 / zoom / 2**octave
    return Panel(octave, start[0] * step, start[1] * step, step, box, owned)


def _scaled(side: int, zoom: float) -> int:
    return max(1, math.floor(side * zoom))


def _aligned(side: int) -> int:
    return max(_MIN_SIDE, math.ceil(side / _ALIGNMENT) * _ALIGNMENT)
