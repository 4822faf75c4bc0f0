"""What changed between two frames as a whole: how far the camera moved, or that there was a cut."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging import sampling
from jnn_deploy.imaging.frames import AnyFrame, Frame, GpuFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.matching import peak_offset

_WIDTH, _HEIGHT = 128, 72  # of the pictures that are correlated
_CELLS = 240  # along the longer side
_WINDOW = np.outer(np.hanning(_HEIGHT), np.hanning(_WIDTH)).astype(np.float32)
_SAME_SHOT = 0.8  # the least correlation of two frames, once aligned
_UNTOUCHED = 0.75  # or else the least share of them that is unchanged
_STILL = 0.02  # a shift must gain this much correlation over none
_FLAT = 2.0  # grey levels: a frame with less contrast has nothing to correlate


class Thumbnails(NamedTuple):
    """A frame in grey. All but the size is None for one on a GPU, which stays there."""

    size: tuple[int, int]
    picture: Pixels | None = None  # at full size
    cells: Floats | None = None  # a few hundred cells wide
    small: Floats | None = None  # smaller again, in one fixed size


class Motion(NamedTuple):
    shift: Floats  # x and y, in source pixels
    cut: bool

    @classmethod
    def none(cls, cut: bool = False) -> "Motion":
        return cls(np.zeros(2, np.float32), cut)


def grey_picture(frame: AnyFrame) -> Pixels | None:
    if isinstance(frame, GpuFrame):
        return None
    # Green is close enough to grey, and in the middle of either channel order.
    return np.ascontiguousarray(frame.grey() if isinstance(frame, Frame) else frame[..., 1])


def thumbnails(frame: AnyFrame) -> Thumbnails:
    size = frame.shape[1], frame.shape[0]
    picture = grey_picture(frame)
    if picture is None:
        return Thumbnails(size)
    cells = sampling.reduced(picture, max(1, round(max(size) / _CELLS)))
    small = Image.fromarray(cells).resize((_WIDTH, _HEIGHT), Image.Resampling.BOX)
    return Thumbnails(size, picture, cells, np.asarray(small))


def motion(before: Thumbnails, now: Thumbnails) -> Motion:
    if before.size != now.size:
        return Motion.none(cut=True)
    first, second = before.small, now.small
    if first is None or second is None:
        return Motion.none()
    if min(first.std(), second.std()) < _FLAT:
        return Motion.none(cut=bool(np.abs(first - second).mean() > 2 * _FLAT))

    surface = _phase_correlation(first, second)
    x, y = _peak_near_centre(surface)
    dx, dy = x - _WIDTH // 2, y - _HEIGHT // 2
    unmoved = _correlation(first, second, 0, 0)
    moved = _correlation(first, second, dx, dy)
    # A bright object that appears spoils the correlation as a cut does, but changes few pixels.
    unchanged_if_still = _unchanged_share(first, second, 0, 0)
    unchanged_if_moved = _unchanged_share(first, second, dx, dy)
    # The peak may be a bright object's own motion. The camera's explains more of the pixels.
    explains_less = moved < unmoved + _STILL or unchanged_if_moved < unchanged_if_still
    if max(abs(dx), abs(dy)) > 1 and explains_less:
        return Motion.none(cut=unmoved < _SAME_SHOT and unchanged_if_still < _UNTOUCHED)

    fraction = peak_offset(*surface[y, x - 1 : x + 2]), peak_offset(*surface[y - 1 : y + 2, x])
    shift = np.add((dx, dy), fraction) * np.divide(now.size, (_WIDTH, _HEIGHT))
    unchanged = max(unchanged_if_still, unchanged_if_moved)
    cut = max(moved, unmoved) < _SAME_SHOT and unchanged < _UNTOUCHED
    return Motion(shift.astype(np.float32), cut)


def _phase_correlation(first: Floats, second: Floats) -> NDArray[np.floating]:
    """With no shift at its centre. It is only half whitened, which bears noise better."""
    before, after = (np.fft.rfft2((each - each.mean()) * _WINDOW) for each in (first, second))
    cross = after * before.conj()
    return np.fft.fftshift(np.fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-3), first.shape))


def _peak_near_centre(surface: NDArray[np.floating]) -> tuple[int, int]:
    left, top = _WIDTH // 4, _HEIGHT // 4
    inner = surface[top:-top, left:-left]
    y, x = np.unravel_index(inner.argmax(), inner.shape)
    return int(x) + left, int(y) + top


def _aligned(first: Floats, second: Floats, dx: int, dy: int) -> tuple[Floats, Floats]:
    """The parts of both that show the same, if the picture moved by so much."""
    height, width = first.shape
    return (
        first[max(0, -dy) : height - max(0, dy), max(0, -dx) : width - max(0, dx)],
        second[max(0, dy) : height + min(0, dy), max(0, dx) : width + min(0, dx)],
    )


def _unchanged_share(first: Floats, second: Floats, dx: int, dy: int) -> float:
    first, second = _aligned(first, second, dx, dy)
    unchanged = np.abs(first - second) < 0.3 * min(first.std(), second.std())
    return float(unchanged.mean())


def _correlation(first: Floats, second: Floats, dx: int, dy: int) -> float:
    first, second = (part - part.mean() for part in _aligned(first, second, dx, dy))
    norms = np.sqrt((first * first).sum() * (second * second).sum())
    return float((first * second).sum() / (norms + 1e-6))
