"""At the end of a run: how much of each query was found, and the totals of lines and zones."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from jnn_deploy.cli.common import say
from jnn_deploy.events.watching import Events
from jnn_deploy.outputs.overlay import totals_in_words
from jnn_deploy.outputs.sinks import Sink, is_still, where_found
from jnn_deploy.search.result import Result
from jnn_deploy.sources.timed import Ended

_MOST_NAMED = 10


@dataclass
class _InVideo:
    """One query, over all the videos."""

    seconds: float = 0.0
    most_at_once: int = 0
    objects: int = 0  # with ids


@dataclass
class _Video:
    time: float = 0.0  # of its last result, which holds until the next
    duration: float = 0.0  # of that frame
    shown: set[str] = field(default_factory=set)  # the queries that it has
    tracks: set[int] = field(default_factory=set)  # those that are not lost


class Answer(Sink):
    def __init__(self) -> None:
        self._pictures = 0
        self._boxes = Counter[str]()  # in the pictures, by query
        self._pictures_with = Counter[str]()
        self._not_hidden: list[str] = []  # the pictures of a blur in which nothing was found
        self._seconds = 0.0  # of video
        self._in_video = defaultdict[str, _InVideo](_InVideo)
        self._videos: dict[str, _Video] = {}  # by source, until it ends
        self._video_names: list[str] = []

    def write(self, result: Result) -> None:
        if is_still(result):
            self._pictures += 1
            self._boxes.update(result.detections.names)
            self._pictures_with.update(set(result.detections.names))
            if result.blurred and len(result.detections) == 0:
                self._not_hidden.append(where_found(result))
        else:
            self._add_frame(result)

    def end(self, ended: Ended) -> None:
        video = self._videos.pop(ended.source, None)
        if video is not None:
            self._add_time(video, max(ended.time - video.time, video.duration))

    def tell(self, events: Events | None) -> None:
        """`Misses` tells of the queries that found nothing."""
        for source in list(self._videos):  # the run was stopped
            self.end(Ended(source))
        for line in (*self._picture_lines(), *self._video_lines()):
            say(line)
        if events is not None:
            for line in self._region_lines(events):
                say(line)

    def _add_frame(self, result: Result) -> None:
        if result.source not in self._videos:
            self._videos[result.source] = _Video(result.time)
            self._video_names.append(result.source)
        video = self._videos[result.source]
        self._add_time(video, video.duration if result.timed.resumed else result.time - video.time)
        found = result.detections
        video.time = result.time
        video.duration = result.timed.duration
        video.shown = set(found.names)
        for name, count in Counter(found.names).items():
            total = self._in_video[name]
            total.most_at_once = max(total.most_at_once, count)
        if found.tracker_id is not None:
            for name, track in zip(found.names, found.tracker_id.tolist(), strict=True):
                if track >= 0 and track not in video.tracks:
                    video.tracks.add(track)
                    self._in_video[name].objects += 1
            video.tracks.difference_update(result.lost or ())

    def _add_time(self, video: _Video, seconds: float) -> None:
        self._seconds += seconds
        for name in video.shown:
            self._in_video[name].seconds += seconds

    def _picture_lines(self) -> Iterator[str]:
        for name, count in self._boxes.most_common():
            line = f"{name}: {count} found"
            if self._pictures > 1:
                line += f", in {self._pictures_with[name]} of {self._pictures} pictures"
            yield line
        if self._not_hidden:
            named = ", ".join(self._not_hidden[:_MOST_NAMED])
            others = len(self._not_hidden) - _MOST_NAMED
            more = f" and {others} more" if others > 0 else ""
            yield f"Nothing was found to blur in {named}{more}. Check those by eye."

    def _video_lines(self) -> Iterator[str]:
        for name, total in sorted(self._in_video.items(), key=lambda item: -item[1].seconds):
            tracked = f"{total.objects} found, " if total.objects else ""
            yield (
                f"{name}: {tracked}on screen for {total.seconds:.2f} s of {self._seconds:.2f} s, "
                f"at most {total.most_at_once} at once"
            )

    def _region_lines(self, events: Events) -> Iterator[str]:
        for source in self._video_names:
            prefix = f"{source} " if len(self._video_names) > 1 else ""
            for name in events.regions_of(source):
                yield f"{prefix}{name}: {totals_in_words(events, source, name)}"
