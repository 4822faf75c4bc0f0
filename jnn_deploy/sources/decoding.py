"""Video files to timed frames, through PyAV."""

import math
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, cast

import av
from av import Packet, VideoFrame, VideoStream
from av.container import Container, InputContainer
from PIL import Image

from jnn_deploy._support.files import PathLike, existing_file, is_pipe
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.colour import used_bits
from jnn_deploy.imaging.frames import DEEP, Frame
from jnn_deploy.imaging.images import is_animation, to_picture
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.redaction import redacted
from jnn_deploy.sources.animation import read_animation
from jnn_deploy.sources.containers import (
    NETWORK_TIMEOUT,
    UNTIMED_FORMATS,
    Clock,
    Decoder,
    video_stream,
)
from jnn_deploy.sources.damage import Damage, Loss
from jnn_deploy.sources.timed import (
    TIME_TOLERANCE,
    Ended,
    Item,
    Notice,
    Sampler,
    TimedFrame,
    with_notices_on_frames,
)

_SEEKABLE_FORMATS = {"mov", "matroska"}  # a seek in any other may land on the wrong frame
_SPLICED_FORMATS = ("mpegts", "mpeg")  # broadcast recordings, whose times can jump by hours
_SPLICE_GAP = 10.0  # seconds: in those, a longer gap is a splice
_SHORTEST_SEEK = 2.0  # seconds: an earlier start is reached by decoding
_WORTH_A_SEEK = 20.0  # seconds: a frame that is nearer to the last one is reached by decoding
_REORDER_SPAN = 10.0  # seconds: packets are never out of order by more
_SOUND_LEAD = 2.0  # seconds by which audio may come before its picture
_UNKNOWN_AVI_LENGTH = 1 << 30  # frames: what an AVI that was written to a pipe states
_AVI_TOLERANCE = 4  # the frames by which an AVI may fall short, for reordering
_NEEDS_16_BITS = 1 << 14
_LENGTH_TOLERANCE = 1.0  # seconds by which a whole file may fall short of its stated length


class _Seek(NamedTuple):
    frames_before: int  # how many frames come before the start
    origin: float  # the timestamp of the file's first frame


@contextmanager
def opened(location: PathLike, name: str) -> Iterator[InputContainer]:
    if isinstance(location, str) and "://" in location:
        address = location
        timeout = NETWORK_TIMEOUT
    else:
        if not is_pipe(location):
            existing_file(location, "a video or an image")
        address = f"file:{location}"
        timeout = None
    try:
        container = av.open(address, metadata_errors="replace", timeout=timeout)
    except av.FFmpegError as error:
        raise JnnError(
            f"{name} is cut short or is not a video ({error.strerror})", "give a video or an image"
        ) from None  # the cause would show an address with its password
    with container:
        yield container


def read_file(
    location: PathLike,
    name: str,
    sampling: StreamOptions,
    audio: bool = False,
    stop: threading.Event | None = None,
) -> Iterator[Item]:
    """Every readable frame that the sampling takes, and then the end."""
    if is_animation(Path(location)):
        items = read_animation(Path(location), name, sampling, stop)
    else:
        items = _read_video(location, name, sampling, audio, stop)
    return with_notices_on_frames(items, wait=not is_pipe(location))


def _read_video(
    location: PathLike,
    name: str,
    sampling: StreamOptions,
    audio: bool,
    stop: threading.Event | None,
) -> Iterator[Item | Notice]:
    seek = _plan_seek(location, name, sampling.start)
    with opened(location, name) as container:
        decoder = Decoder(container, name, audio=audio, live=False)
        yield from _settle_depth(decoder, location, name)
        sampler = Sampler(sampling)
        clock = Clock()
        index = 0
        if seek:
            clock.origin = seek.origin
            index = seek.frames_before
            ticks = (seek.origin + sampling.start) / (decoder.video.time_base or 1)
            container.seek(int(ticks), stream=decoder.video)
        longest_gap = _SPLICE_GAP if container.format.name in _SPLICED_FORMATS else math.inf

        def make_frame(picture: VideoFrame, index: int, time: float, duration: float) -> TimedFrame:
            sound = decoder.take_sound(clock.origin or 0)
            return TimedFrame(name, index, time, decoder.frame(picture), duration, sound=sound)

        stopped_early = False
        for picture, stamp, loss in _stamped_pictures(container, decoder):
            duration = decoder.duration(picture)
            if clock.origin is None and _has_lost_its_start(decoder, stamp):
                clock.origin = _seconds(decoder.video.start_time, decoder.video.time_base)
                loss = Loss.BYTES
            expected = clock.next
            time = clock.time(stamp, duration, math.inf if loss is Loss.BYTES else longest_gap)
            if loss and time > sampling.start:
                yield Notice(_hole_warning(name, expected, time), hole=True)
            if sampler.is_past_end(time) or (stop is not None and stop.is_set()):
                stopped_early = True
                break
            item = sampler.sample(time, partial(make_frame, picture, index, time, duration))
            if item is not None:
                yield item
            elif time < sampling.start - _SOUND_LEAD:
                decoder.take_sound(0)  # nobody will hear it
            # A seek lands on a key frame before the start. Those frames are counted already.
            if not (seek and sampler.is_before_start(time)):
                index += 1

        if container.format.name in UNTIMED_FORMATS and index > 1:
            fps = 1 / duration
            yield Notice(f"{name} has no timestamps, so {fps:.4g} frames a second are assumed")
        if index == 0 and not stopped_early:
            raise JnnError(f"no frame of {name} could be decoded", "copy it again")
        tolerance = _LENGTH_TOLERANCE
        if container.format.name == "avi":  # it counts its frames
            tolerance = _AVI_TOLERANCE * decoder.usual_duration
        fell_short = clock.next < _stated_length(decoder.video) - tolerance
        if decoder.damaged_packets or (fell_short and not stopped_early):
            yield Notice(f"{name} is damaged or cut short: {index} frames were readable")
        end = min(clock.next, sampling.end or math.inf)
        yield Ended(name, end, decoder.take_sound(clock.origin or 0))


def _has_lost_its_start(decoder: Decoder, first_stamp: float | None) -> bool:
    """A broadcast recording may begin anywhere, but other files begin with a whole picture."""
    video = decoder.video
    if first_stamp is None or not decoder.damaged_packets or not _is_seekable(video.container):
        return False
    return first_stamp > _seconds(video.start_time, video.time_base) + decoder.usual_duration / 2


def _is_seekable(container: Container) -> bool:
    return not _SEEKABLE_FORMATS.isdisjoint(container.format.name.split(","))


def _hole_warning(name: str, start: float, end: float) -> str:
    if end - start < TIME_TOLERANCE:  # a splice, whose jump in time was taken out
        return f"{name} has a hole at {start:.2f} s, of unknown length"
    return f"{name} is damaged: it has a hole from {start:.2f} s to {end:.2f} s"


def _settle_depth(decoder: Decoder, location: PathLike, name: str) -> list[Notice]:
    """How many bits 16-bit grey video uses shows only in its brightest frame."""
    layout = decoder.video.format
    if layout is None or layout.name not in DEEP or not os.path.isfile(location):
        return []
    status = os.stat(location)
    top = _highest_value(Path(location).resolve(), name, (status.st_size, status.st_mtime_ns))
    warnings: list[str] = []
    decoder.converter.grey_bits = used_bits(top, name, warnings.append)
    return [Notice(warning) for warning in warnings]


@lru_cache(maxsize=16)  # a report opens a file again for each part that it shows
def _highest_value(path: Path, name: str, version: tuple[int, int]) -> int:
    """`version` only keeps a changed file out of the cache."""
    top = 0
    with opened(path, name) as container:
        decoder = Decoder(container, name, audio=False, live=False)
        for picture, _, _ in _stamped_pictures(container, decoder):
            top = max(top, int(picture.to_ndarray().max()))
            if top >= _NEEDS_16_BITS:
                break
    return top


def count_frames(path: Path, sampling: StreamOptions) -> int | None:
    """About how many the sampling takes, for a progress bar. None if that is not known."""
    with suppress(JnnError), opened(path, str(path)) as container:
        video = video_stream(container, str(path))
        seconds = min(_stated_length(video), sampling.end or math.inf) - sampling.start
        fps = min(float(video.average_rate or 0) / sampling.stride, sampling.max_fps or math.inf)
        count = round(seconds * fps)
        if count > 0:
            return count
    return None


def picture_at(clip: PathLike, time: float) -> Image.Image:
    """The first frame at or after that second."""
    name = redacted(str(clip))
    first = next(read_file(clip, name, StreamOptions(start=time)))
    if not isinstance(first, TimedFrame):
        raise JnnError(f"{name} ends before {time} s", "give an earlier time")
    return to_picture(cast(Frame, first.image).bgr)


def frames_at(clip: Path, times: Iterable[float]) -> Iterator[Frame]:
    """The first frame at or after each of these seconds, which must rise."""
    frames: Iterator[TimedFrame] = iter(())
    position = -math.inf  # the time of the last frame that was read
    for time in times:
        if position == -math.inf or is_worth_a_seek(clip, time - position):
            items = read_file(clip, str(clip), StreamOptions(start=max(0.0, time)))
            frames = (item for item in items if isinstance(item, TimedFrame))
        frame = next((frame for frame in frames if frame.time >= time - TIME_TOLERANCE), None)
        if frame is None:
            raise JnnError(f"{clip} ends before {time:.1f} s")
        position = frame.time
        yield cast(Frame, frame.image)


def is_worth_a_seek(clip: Path, seconds_ahead: float) -> bool:
    """Whether to open the clip again there. Without a seek, that decodes it from its start."""
    if seconds_ahead <= _WORTH_A_SEEK or is_animation(clip):
        return False
    with opened(clip, str(clip)) as container:
        return _is_seekable(container)


def spread_over(clip: Path, count: int) -> Iterator[Frame]:
    """About `count` frames from all parts of the clip."""
    total = count_frames(clip, StreamOptions()) or count
    items = read_file(clip, str(clip), StreamOptions(stride=math.ceil(total / count)))
    return (cast(Frame, item.image) for item in items if isinstance(item, TimedFrame))


def _stamped_pictures(
    container: InputContainer, decoder: Decoder
) -> Iterator[tuple[VideoFrame, float | None, Loss | None]]:
    """Each decoded picture, with its timestamp in seconds and what was lost just before it.

    AVI has a time for each place in the file, but none for each picture, and it reorders them.
    There the pictures take their packets' times, in order.
    """
    avi_times = _AviTimes(decoder.video) if container.format.name == "avi" else None
    packet_times = deque[float]()
    damage = Damage(container.format.name, decoder.usual_duration)

    def packets() -> Iterator[Packet]:
        for packet in _whole_packets(container, decoder):
            if not _holds_picture(packet, decoder):
                damage.see_other(packet)
            elif avi_times:
                uncounted = avi_times.uncounted
                packet_times.append(avi_times.of(packet))
                damage.see_picture(packet, packet_times[-1])
                if avi_times.uncounted > uncounted:
                    damage.note(Loss.BYTES)
            else:
                ticks = packet.dts if packet.pts is None else packet.pts
                damage.see_picture(packet, _seconds(ticks, packet.time_base))
            failed_before = decoder.failed_packets
            damaged_before = decoder.damaged_packets
            if packet.stream in decoder.streams:
                yield packet
            if decoder.damaged_packets > damaged_before or packet.is_corrupt:
                damage.note(Loss.PACKETS)
            if decoder.failed_packets > failed_before and packet_times:
                packet_times.popleft()  # no picture will come for it

    for picture in decoder.pictures(packets()):
        stamp = packet_times.popleft() if packet_times else picture.time
        loss = None if stamp is None else damage.loss_before(stamp, decoder.duration(picture))
        yield picture, stamp, loss
    has_attachments = container.streams.attachments or len(container.streams.video) > 1
    if not has_attachments:  # which may lie at the end
        damage.see_end(container.size or 0)
    if damage.is_certain:
        decoder.damaged_packets += 1


class _AviTimes:
    """FFmpeg times an AVI's packets by counting them, so after a hole only the index is right."""

    _CHUNK_HEADER = 8  # bytes

    def __init__(self, video: VideoStream) -> None:
        self._entries = video.index_entries
        self._row = 0  # the first entry that is not before the latest packet
        self.uncounted = 0  # the ticks that holes have taken

    def of(self, packet: Packet) -> float:
        counted = packet.dts or 0
        chunk = (packet.pos or 0) - self._CHUNK_HEADER
        while self._row < len(self._entries) and self._entries[self._row].pos < chunk:
            self._row += 1
        if self._row < len(self._entries):
            entry = self._entries[self._row]
            if (entry.pos, entry.size) == (chunk, packet.size):
                self.uncounted = max(self.uncounted, entry.timestamp - counted)
        return _seconds(counted + self.uncounted, packet.time_base)


def _whole_packets(container: InputContainer, decoder: Decoder) -> Iterator[Packet]:
    """All but a last picture that is cut in two, whose error would end the flush early."""
    held: Packet | None = None  # a corrupt picture, until another shows that it is not the last
    try:
        for packet in container.demux():
            if _holds_picture(packet, decoder):
                if held is not None:
                    yield held
                held = packet if packet.is_corrupt else None
            if packet is not held:
                yield packet
    except IndexError:
        pass  # PyAV's, on flushing a stream that began in mid-file. The others are flushed by then
    except av.FFmpegError:
        decoder.damaged_packets += 1
        flush = av.Packet()
        flush.stream = decoder.video
        flush.time_base = cast(Fraction, decoder.video.time_base)
        yield flush
    if held is not None:
        decoder.damaged_packets += 1


def _holds_picture(packet: Packet, decoder: Decoder) -> bool:
    """An empty packet only flushes the decoder."""
    return packet.stream is decoder.video and packet.size > 0


def _seconds(ticks: int | None, time_base: Fraction | None) -> float:
    return float((ticks or 0) * (time_base or 0))


def _stated_length(video: VideoStream) -> float:
    """What the file says of its video's length, in seconds, or else 0."""
    if video.container.format.name == "avi" and 0 < video.frames < _UNKNOWN_AVI_LENGTH:
        return _seconds(video.frames, video.time_base)  # FFmpeg scales `duration` to what is left
    if video.duration:
        return _seconds(video.duration, video.time_base)
    try:  # Matroska has a tag with the time of the end
        hours, minutes, seconds = video.metadata.get("DURATION", "").split(":")[:3]
        end = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    except ValueError:
        return 0.0
    return end - _seconds(video.start_time, video.time_base)


def _plan_seek(location: PathLike, name: str, start: float) -> _Seek | None:
    """Counts the frames before `start` without decoding. None if a seek is not to be trusted."""
    if start < _SHORTEST_SEEK or is_pipe(location):
        return None
    with opened(location, name) as container, suppress(av.FFmpegError):
        if not _is_seekable(container):
            return None
        stamps: list[float] = []
        for packet in container.demux(video_stream(container, name)):
            if packet.pts is None or packet.is_discard:
                continue
            stamps.append(_seconds(packet.pts, packet.time_base))
            if stamps[-1] > stamps[0] + start + _REORDER_SPAN:
                break
        if stamps:
            origin = min(stamps)
            frames_before = sum(stamp - origin < start - TIME_TOLERANCE for stamp in stamps)
            return _Seek(frames_before, origin)
    return None
