"""One video file: H.264 and AAC, with the source's own timing."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av import AudioStream, Packet, VideoFrame, VideoStream
from av.video.reformatter import Colorspace, VideoReformatter
from PIL import Image, ImageOps

from jnn_deploy.sources.timed import Ended, Sound, TimedFrame

_TICKS_PER_SECOND = 90_000
_TIME_BASE = Fraction(1, _TICKS_PER_SECOND)
_LARGE = 1280 * 720  # pixels, past which encoding would take longer than searching
# In under half the time. The three tools that it turns on again keep the file small.
_QUICK = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0:subme=1"}
_HIGHEST_FPS = 240  # that a file states; its frames keep their own times
_SAMPLE_RATE = 48_000
_SOUND_JITTER = 0.05  # seconds: audio frames that are this close are joined without a gap
_BT709 = 1  # FFmpeg's number for that matrix, those primaries and that transfer curve
_LIMITED_RANGE = 1  # and for values from 16 to 235
# A live source's file is written in fragments of a second, so that it survives a crash.
_FRAGMENTED = {
    "movflags": "frag_keyframe+empty_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
    "max_interleave_delta": "1000000",
}


class VideoEncoder:
    """The first frame settles the size, the stated rate, and whether there is audio."""

    def __init__(self, path: Path, first: TimedFrame) -> None:
        self._origin = first.time  # the source's time at which the file starts
        height, width, _ = first.image.shape
        self._size = (width, height)
        options = _FRAGMENTED if first.live else {"movflags": "faststart"}
        self._file = av.open(f"file:{path}", "w", container_options=options)
        self._video = self._add_video_stream(first)
        self._audio: AudioStream | None = None
        if first.sound is not None:
            self._audio = self._file.add_stream("aac", _SAMPLE_RATE, layout="stereo")
        self._reformatter = VideoReformatter()
        self._last_tick = -1  # the last frame's time in the file
        self._last_duration = first.duration
        self._held: Packet | None = None  # the last video packet, until its length is known
        self._sound_end = 0.0  # seconds of the file that have their audio

    def add(self, timed: TimedFrame, picture: Image.Image) -> None:
        tick = round((timed.time - self._origin) * _TICKS_PER_SECOND)
        self._last_tick = max(self._last_tick + 1, tick)
        self._last_duration = timed.duration
        frame = self._to_yuv(picture)
        frame.pts = self._last_tick
        frame.time_base = _TIME_BASE
        self._mux_video(self._video.encode(frame))
        self.add_sound(timed.sound or [])

    def close(self, ended: Ended) -> None:
        with self._file:
            self._mux_video(self._video.encode())
            last_frame_end = self._last_tick / _TICKS_PER_SECOND + self._last_duration
            length = max(ended.time - self._origin, last_frame_end)
            if self._held is not None:
                end_tick = round(length / (self._held.time_base or _TIME_BASE))
                self._held.duration = max(1, end_tick - _tick_of(self._held))
                self._file.mux(self._held)
            if self._audio is not None:
                rest = ended.sound or []
                self.add_sound([(at, frame) for at, frame in rest if at - self._origin < length])
                self._file.mux(self._audio.encode())

    def _add_video_stream(self, first: TimedFrame) -> VideoStream:
        fps = Fraction(min(_HIGHEST_FPS, 1 / first.duration)).limit_denominator(1001)
        video = self._file.add_stream("libx264", fps, time_base=_TIME_BASE)
        assert isinstance(video, VideoStream)
        codec = video.codec_context
        width, height = self._size
        # With no B-frames nothing is reordered, so a frame's length is known when the next comes.
        options = {"preset": "veryfast", "crf": "21", "bf": "0"}
        if width * height > _LARGE:
            options |= _QUICK
        if first.live:
            options |= {"tune": "zerolatency", "g": "60"}
        codec.options = options
        codec.width = width + width % 2  # 4:2:0 needs even sides
        codec.height = height + height % 2
        codec.pix_fmt = "yuv420p"
        codec.time_base = _TIME_BASE
        codec.colorspace = _BT709
        codec.color_primaries = _BT709
        codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        return video

    def _to_yuv(self, picture: Image.Image) -> VideoFrame:
        if picture.size != self._size:
            picture = ImageOps.pad(picture, self._size, Image.Resampling.BILINEAR)
        pixels = np.asarray(picture)
        if picture.width % 2 or picture.height % 2:
            padding = ((0, picture.height % 2), (0, picture.width % 2), (0, 0))
            pixels = np.pad(pixels, padding, mode="edge")
        return self._reformatter.reformat(
            VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range="MPEG",
        )

    def _mux_video(self, packets: Iterable[Packet]) -> None:
        """Each packet lasts until the next, and so is written one late."""
        for packet in packets:
            previous = self._held
            self._held = packet
            if previous is not None:
                previous.duration = _tick_of(packet) - _tick_of(previous)
                self._file.mux(previous)

    def add_sound(self, sound: Sound) -> None:
        if self._audio is None:
            return
        for time, frame in sound:
            start = time - self._origin
            if start < self._sound_end - _SOUND_JITTER:  # before the file starts, or heard already
                continue
            if start < self._sound_end + _SOUND_JITTER:
                start = self._sound_end
            frame.pts = round(start * frame.rate)
            frame.time_base = Fraction(1, frame.rate)
            self._sound_end = start + frame.samples / frame.rate
            try:
                packets = self._audio.encode(frame)
            except ValueError:  # a camera that came back with another audio format
                continue
            self._file.mux(packets)


def _tick_of(packet: Packet) -> int:
    assert packet.pts is not None  # every frame is given its time
    return packet.pts
