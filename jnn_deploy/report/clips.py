"""Cuts each appearance out of its video, with its sound and with nothing drawn on it."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from jnn_deploy._support.files import writing
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.outputs.encoder import VideoEncoder
from jnn_deploy.outputs.paths import unused
from jnn_deploy.report import handouts, media
from jnn_deploy.report.tables import Total
from jnn_deploy.report.totals import SLACK
from jnn_deploy.sources.decoding import is_worth_a_seek, read_file
from jnn_deploy.sources.timed import Ended, Item, Sound, TimedFrame

_MOST_OPEN = 8  # encoders at a time. Further clips of that time wait for another pass.
_SOUND_LAG = 1.0  # seconds


class _Clip(NamedTuple):
    start: float
    end: float
    path: Path


def save_clips(
    totals: Sequence[Total], names: Sequence[str], locator: media.Locator, folder: Path, pad: float
) -> list[str]:
    """With `pad` seconds before and after each. Returns warnings."""
    clips_of = _clips_by_source(totals, handouts.query_folders(folder, names), pad)
    if not clips_of:
        return ["No clips, because nothing appears in a video in these results"]
    warnings = []
    missing = []
    for source, clips in clips_of.items():
        video = locator.locate(source)
        if video is None:
            missing.append(source)
            continue
        try:
            while clips:
                clips = _cut_in_one_pass(video, clips)
        except JnnError as error:
            warnings.append(f"{error.cause}, so some of its clips are cut short or left out")
    if missing:
        warnings.append(media.not_found_warning("No clips", missing))
    return warnings


def _clips_by_source(
    totals: Sequence[Total], folders: Sequence[Path], pad: float
) -> dict[str, list[_Clip]]:
    """`folders` are by query."""
    sources = list(dict.fromkeys(total.footage.source for total in totals))
    stems = dict(zip(sources, handouts.source_stems(sources), strict=True))
    clips_of = defaultdict[str, list[_Clip]](list)
    for total in totals:
        footage = total.footage
        spans: Sequence[tuple[float, float]] = [(x.start, x.end) for x in total.appearances]
        if footage.still:  # a match in an indexed video has times
            spans = footage.times if spans else ()
        for start, end in spans:
            path = folders[total.query] / f"{stems[footage.source]}-{start:07.2f}s.mp4"
            clips_of[footage.source].append(_Clip(max(0.0, start - pad), end + pad, path))
    return clips_of


def _cut_in_one_pass(video: Path, clips: Sequence[_Clip]) -> list[_Clip]:
    """Returns those that are left for another."""
    waiting = deque(sorted(clips))
    postponed = []
    open_clips: list[_OpenClip] = []
    early_sound: Sound = []  # it has come before its picture
    sampling = StreamOptions(start=max(0.0, waiting[0].start - SLACK))
    for item in _until_its_end(video, sampling):
        if isinstance(item, Ended):
            for open_clip in open_clips:
                open_clip.close(item.sound or [])
            if item.error:
                raise item.error
            break
        assert isinstance(item, TimedFrame)
        while waiting and waiting[0].start <= item.time + SLACK:
            if len(open_clips) < _MOST_OPEN:
                open_clips.append(_OpenClip(waiting.popleft(), item, early_sound))
            else:
                postponed.append(waiting.popleft())
        early_sound = [each for each in (*early_sound, *(item.sound or ())) if each[0] > item.time]
        for open_clip in open_clips:
            open_clip.add(item)
        open_clips = [each for each in open_clips if not each.is_closed]
        if not open_clips and (not waiting or is_worth_a_seek(video, waiting[0].start - item.time)):
            return [*postponed, *waiting]
    if waiting:
        raise JnnError(f"{video} ends before {waiting[0].start:.1f} s")
    return postponed


def _until_its_end(video: Path, sampling: StreamOptions) -> Iterator[Item]:
    """A fault comes as the end, so that the open clips are finished."""
    try:
        yield from read_file(video, str(video), sampling, audio=True)
    except JnnError as error:
        yield Ended(str(video), error=error)


class _OpenClip:
    def __init__(self, clip: _Clip, first: TimedFrame, early_sound: Sound) -> None:
        self.is_closed = False
        self._clip = clip
        with writing(clip.path):
            clip.path.parent.mkdir(parents=True, exist_ok=True)
            self._encoder = VideoEncoder(unused(clip.path), first)
            self._add_sound(early_sound)

    def add(self, frame: TimedFrame) -> None:
        """It closes a little after its last frame, since sound may also come after its picture."""
        if frame.time >= self._clip.end + _SOUND_LAG:
            self.close(frame.sound or [])
            return
        with writing(self._clip.path):
            if frame.time < self._clip.end - SLACK:
                picture = to_picture(cast(Frame, frame.image).bgr)
                self._encoder.add(replace(frame, sound=[]), picture)
            self._add_sound(frame.sound or [])

    def close(self, last_sound: Sound) -> None:
        self.is_closed = True
        with writing(self._clip.path):
            self._encoder.close(Ended(str(self._clip.path), sound=last_sound))

    def _add_sound(self, sound: Sound) -> None:
        self._encoder.add_sound([each for each in sound if each[0] < self._clip.end])
