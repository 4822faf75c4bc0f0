"""Cameras and network streams: read for as long as they are wanted, and reconnected when lost."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import av

from jnn_deploy.errors import JnnError
from jnn_deploy.video.decoding import PATIENCE, Clock, Decoder
from jnn_deploy.video.shots import Ended, Sampler, Sampling, Shot

log = logging.getLogger("jnn_deploy")
STALL = 5.0  # seconds with no frame before a stream counts as lost
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 4.0
# FFmpeg can be interrupted only by a timeout. Short ones let a thread notice that it is to stop.
_GLANCE, _HANDSHAKE = 0.5, 1.5
_HOPELESS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, av.ProtocolNotFoundError)


class IsAFile(Exception):
    """An HTTP address turned out to have a length."""


class LiveReader:
    def __init__(self, address: str, name: str, audio: bool, stop: threading.Event) -> None:
        self._address, self._name, self._audio, self._stop = address, name, audio, stop
        self._index, self._time, self._arrived = 0, 0.0, 0.0  # as of the last frame
        self._heard = 0.0  # when the connection was made, or last gave a frame
        self._outage = False  # since the last shot that was handed on

    def shots(self, sampling: Sampling) -> Iterator[Shot | Ended]:
        sampler, failures = Sampler(sampling), 0
        while not self._stop.is_set():
            before, reason = self._index, "it ended"
            try:
                # Every third try is patient, for cameras that are slow to answer.
                with self._open(PATIENCE if failures % 3 == 2 else _HANDSHAKE) as container:
                    yield from self._read(container, sampler)
            except (av.FFmpegError, OSError) as error:
                reason = "it stalled" if isinstance(error, av.ExitError) else str(error.strerror)
                if not self._index and (isinstance(error, _HOPELESS) or self._is_mistyped(error)):
                    raise JnnError(
                        f"cannot open {self._name} ({reason})", "check the address and its password"
                    ) from None
            if sampler.is_past(self._time) or self._stop.is_set():
                break
            failures = 0 if self._index > before else failures + 1
            if self._index > before or (failures == 1 and not self._index):
                log.warning("No picture from %s (%s). Trying again.", self._name, reason)
            self._outage = self._index > 0
            self._stop.wait(min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures, 10)))
        yield Ended(self._name, self._time)

    def _is_mistyped(self, error: Exception) -> bool:
        """An RTSP server also says "not found" of a stream that has yet to start."""
        wrong = (av.HTTPNotFoundError, av.InvalidDataError)
        return "://" not in self._address or (
            self._address.startswith("http") and isinstance(error, wrong)
        )

    def _open(self, patience: float) -> Any:
        if "://" not in self._address:
            kind = "avfoundation" if sys.platform == "darwin" else "v4l2"
            return av.open(self._address, format=kind, options={"framerate": "30"})
        options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "100000", "fpsprobesize": "0"}
        timeout = (PATIENCE, PATIENCE) if ".m3u8" in self._address else (patience, _GLANCE)
        container = av.open(
            self._address, options=options, timeout=timeout, metadata_errors="replace"
        )
        if self._address.startswith("http") and container.duration and not self._index:
            container.close()
            raise IsAFile
        return container

    def _read(self, container: Any, sampler: Sampler) -> Iterator[Shot]:
        decoder, clock = Decoder(container, self._name, self._audio, live=True), None
        self._heard = time.monotonic()
        for picture in decoder.pictures(self._packets(container, decoder)):
            now, duration = time.monotonic(), decoder.duration(picture)
            if clock is None:
                clock = Clock(floor=self._time + now - self._arrived if self._index else 0)
                if self._outage:
                    log.info("%s is back.", self._name)
            index, self._time = self._index, clock.time(picture.time, duration)
            self._index, self._arrived, self._heard = index + 1, now, now
            if sampler.is_past(self._time):
                return
            if sampler.takes(self._time):
                frame, utc = decoder.frame(picture), datetime.now(timezone.utc)
                resumed, self._outage = self._outage, False
                sound = decoder.take_sound(clock.origin or 0)
                yield Shot(self._name, index, self._time, frame, duration, utc, resumed, sound, now)

    def _packets(self, container: Any, decoder: Decoder) -> Iterator[Any]:
        # The first picture waits for a key frame, which some cameras send rarely.
        before, packets = self._index, container.demux(decoder.streams)
        while not self._stop.is_set():
            limit = 3 * STALL if self._index == before or ".m3u8" in self._address else STALL
            if time.monotonic() - self._heard > limit:
                raise TimeoutError(0, "it stalled")
            try:
                yield next(packets)
            except StopIteration:
                return
            except (av.ExitError, BlockingIOError):
                self._stop.wait(0.005)
                packets = container.demux(decoder.streams)
