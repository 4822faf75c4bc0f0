"""Counts as the results that sinks and reports take."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jnn_deploy.detections import Detections
from jnn_deploy.errors import DeviceError, JnnError
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.video.shots import Ended, Result, Sampling, Shot
from jnn_deploy.video.sources import Reader, Reading


def as_result(shot: Shot, found: Detections, name: str) -> Result:
    height, width, _ = shot.image.shape
    where = shot.source, shot.index, shot.time, width, height
    return Result(*where, found, {0: name}, None, shot, thresholds={0: 0.5})


def counted(
    readers: Sequence[Reader], count: Callable[[Any], Detections], name: str
) -> Iterator[Result | Ended]:
    """A photo that fails ends with its error, and the others go on."""
    for reader in readers:
        try:
            for item in reader.read(Reading(Sampling(), threading.Event())):
                if isinstance(item, Shot):
                    pixels = item.image.bgr if isinstance(item.image, Frame) else item.image
                    yield as_result(item, count(pixels), name)
            yield Ended(reader.name)
        except DeviceError:
            raise
        except JnnError as error:
            yield Ended(reader.name, error=error)
