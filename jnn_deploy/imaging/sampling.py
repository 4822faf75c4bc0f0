"""Compiled loops over pixels: shrinking, resizing and crops. cpp_ext/pyramid.cu is the GPU's.

A loop takes a picture as its rows of bytes, [height, width * channels], so it is vectorised.
Indices that are worked out are unsigned, since Numba tests each signed one for a negative value.
"""

import math

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.compiled import compiled
from jnn_deploy.geometry.poses import Poses
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels

Bytes = NDArray[np.uint8]
Indices = NDArray[np.uint32]
Point = tuple[float, float] | Floats


def halved(picture: Pixels) -> Pixels:
    """The mean of each 2x2 pixels. An odd last row or column is repeated."""
    height, width, _ = picture.shape
    half = np.empty((math.ceil(height / 2), math.ceil(width / 2), 3), np.uint8)
    _halve(_rows_of(picture), half.reshape(len(half), -1))
    return half


def reduced(grey: Pixels, factor: int) -> Floats:
    """The mean of each square of so many pixels a side. Those at the edges may be smaller."""
    return _reduce(_rows_of(grey), factor)


def resized(picture: Pixels, corner: Point, steps: Point, size: tuple[int, int]) -> Pixels:
    """From that x and y on, with a pixel for each of the `steps`. It may be grey or in colour.

    The filter is Pillow's bilinear one, which widens as it shrinks. The picture's edge repeats.
    """
    height, width, *channels = picture.shape
    columns = _taps(float(corner[0]), float(steps[0]), size[0], width)
    rows = _taps(float(corner[1]), float(steps[1]), size[1], height)
    result = np.empty((size[1], size[0], *channels), np.uint8)
    _resize(_rows_of(picture), *rows, *columns, result.reshape(size[1], size[0], -1))
    return result


def copy_into(target: Pixels, corner: tuple[int, int], picture: Pixels, swap: bool) -> None:
    """Put a picture at that x and y of a dense `target`. With `swap`, red and blue trade places."""
    x, y = corner
    height, width, _ = picture.shape
    if swap:
        _copy_swapped(_rows_of(picture), target.reshape(len(target), -1), x, y)
    else:
        target[y : y + height, x : x + width] = picture


def cut(picture: Pixels, windows: Poses, size: tuple[int, int], swap: bool) -> Pixels:
    """Rotated rectangles, upright and of that size. Beyond the picture, its edge repeats."""
    crops = np.empty((len(windows), size[1], size[0], 3), np.uint8)
    lines = crops.reshape(len(windows), size[1], 3 * size[0])
    _cut(_rows_of(picture), np.ascontiguousarray(windows, np.float64), swap, lines)
    return crops


def _rows_of(picture: Pixels) -> Bytes:
    """Always dense and read-only, so that each loop is compiled for one type."""
    rows = np.ascontiguousarray(picture).reshape(len(picture), -1)
    rows.flags.writeable = False
    return rows


@compiled
def _taps(start: float, step: float, count: int, length: int) -> tuple[Indices, Floats]:
    """Along one axis, [count, taps]: the pixels that each new one mixes, and their weights."""
    reach = max(step, 1.0)
    taps = np.empty((count, math.ceil(2 * reach)), np.uint32)
    weights = np.zeros(taps.shape, np.float32)
    for n in range(count):
        centre = _inside(start + (n + 0.5) * step - 0.5, length)
        total = 0.0
        for tap in range(taps.shape[1]):
            pixel = math.floor(centre - reach) + 1 + tap
            taps[n, tap] = min(max(pixel, 0), length - 1)
            if 0 <= pixel < length:
                weights[n, tap] = max(reach - abs(pixel - centre), 0)
                total += weights[n, tap]
        for tap in range(taps.shape[1]):
            weights[n, tap] /= total
    return taps, weights


@compiled
def _inside(position: float, length: int) -> float:
    """Between the centres of the first and the last pixel. NaN becomes 0 too."""
    return min(position, length - 1) if position > 0 else 0.0


@compiled
def _reduce(grey: Bytes, factor: int) -> Floats:
    height, width = grey.shape
    means = np.empty((math.ceil(height / factor), math.ceil(width / factor)), np.float32)
    sums = np.empty(width, np.int32)  # of a square's rows
    for y in range(len(means)):
        rows = grey[y * factor : (y + 1) * factor]
        sums.fill(0)
        for n in range(len(rows)):
            for x in range(width):
                sums[x] += rows[n, x]
        for x in range(means.shape[1]):
            columns = min(factor, width - x * factor)
            total = 0
            for n in range(columns):
                total += sums[np.uint32(x * factor + n)]
            means[y, x] = total / (columns * len(rows))
    return means


@compiled
def _halve(rows: Bytes, half: Bytes) -> None:
    height, length = rows.shape
    sums = np.empty(2 * half.shape[1], np.uint16)  # of two rows
    for y in range(len(half)):
        upper = rows[2 * y]
        lower = rows[min(2 * y + 1, height - 1)]
        for n in range(length):
            sums[n] = upper[n] + lower[n]
        for n in range(length, len(sums)):
            sums[n] = sums[n - 3]
        line = half[y]
        for x in range(len(line) // 3):
            for channel in range(3):
                line[3 * x + channel] = (sums[6 * x + channel] + sums[6 * x + 3 + channel] + 2) >> 2


@compiled
def _resize(
    rows: Bytes,
    row_taps: Indices,
    row_weights: Floats,
    column_taps: Indices,
    column_weights: Floats,
    result: Pixels,
) -> None:
    height, width, channels = result.shape
    start = channels * column_taps[0, 0]
    end = channels * (column_taps[-1, -1] + 1)
    mixed = np.empty(rows.shape[1], np.float32)  # the rows that one new row is made of
    reached = mixed[start:end]
    for y in range(height):
        reached.fill(0)
        for tap in range(row_taps.shape[1]):
            source = rows[row_taps[y, tap], start:end]
            weight = row_weights[y, tap]
            for n in range(len(reached)):
                reached[n] += weight * source[n]
        for channel in range(channels):
            for x in range(width):
                value = np.float32(0.5)  # which rounds it
                for tap in range(column_taps.shape[1]):
                    at = np.uint32(channels * column_taps[x, tap] + channel)
                    value += column_weights[x, tap] * mixed[at]
                result[y, x, channel] = value


@compiled
def _copy_swapped(rows: Bytes, target: Bytes, left: int, top: int) -> None:
    for y in range(len(rows)):
        source = rows[y]
        line = target[top + y, 3 * left :]
        for x in range(len(source) // 3):
            for channel in range(3):
                line[3 * x + channel] = source[3 * x + 2 - channel]


@compiled
def _cut(rows: Bytes, windows: NDArray[np.float64], swap: bool, crops: Bytes) -> None:
    crop_height = crops.shape[1]
    crop_width = crops.shape[2] // 3
    xs = np.empty(crop_width, np.int32)
    ys = np.empty(crop_width, np.int32)
    for n in range(len(crops)):
        cos = math.cos(windows[n, 4])
        sin = math.sin(windows[n, 4])
        step_across = windows[n, 2] / crop_width
        step_down = windows[n, 3] / crop_height
        for y in range(crop_height):
            down = (y + 0.5 - crop_height / 2) * step_down
            _space_evenly(xs, windows[n, 0] + down * sin, step_across * cos, rows.shape[1] // 3)
            _space_evenly(ys, windows[n, 1] + down * cos, -step_across * sin, rows.shape[0])
            _interpolate(rows, xs, ys, swap, crops[n, y])


@compiled
def _space_evenly(positions: NDArray[np.int32], middle: float, step: float, length: int) -> None:
    """Along an axis of that length, in 256ths of a pixel from the first pixel's centre."""
    first = middle - 0.5 + step * (0.5 - len(positions) / 2)
    for n in range(len(positions)):
        positions[n] = np.int32(_inside(first + n * step, length) * 256 + 0.5)


@compiled
def _interpolate(
    rows: Bytes, xs: NDArray[np.int32], ys: NDArray[np.int32], swap: bool, line: Bytes
) -> None:
    for n in range(len(xs)):
        # A position on a pixel's centre mixes that pixel with itself, so none is past the edge.
        left = 3 * (xs[n] >> 8)
        right = 3 * ((xs[n] + 255) >> 8)
        top = np.uint32(ys[n] >> 8)
        bottom = np.uint32((ys[n] + 255) >> 8)
        for channel in range(3):
            on_left = np.uint32(left + channel)
            on_right = np.uint32(right + channel)
            upper = _mixed(rows[top, on_left], rows[top, on_right], xs[n] & 255)
            lower = _mixed(rows[bottom, on_left], rows[bottom, on_right], xs[n] & 255)
            place = 2 - channel if swap else channel
            line[np.uint32(3 * n + place)] = _mixed(upper, lower, ys[n] & 255)


@compiled
def _mixed(first: int, second: int, share: int) -> int:
    """With `share` 256ths of the second."""
    rise = np.int64(second) - np.int64(first)  # the difference of two bytes would be unsigned
    return int(first + ((rise * share + 128) >> 8))
