"""One search of an index: which frames are looked at, in what order, and when to stop."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from jnn_deploy._support.ahead import read_ahead
from jnn_deploy._support.names import encodable
from jnn_deploy._support.progress import Progress, in_words
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.index import pictures
from jnn_deploy.index.catalogue import Catalogue, FrameInfo
from jnn_deploy.index.detecting import FrameDetector
from jnn_deploy.index.ranking import Hit, Match, Ranking
from jnn_deploy.index.segments import Segment
from jnn_deploy.index.shortlist import Likely, Round, Shortlist

log = logging.getLogger("jnn_deploy")
LEAST_JUDGED = 48  # frames, for a query by instance
_FRAMES_AT_ONCE = 32  # that are scored from the index alone, before the bar is looked at again
_TIMED_FRAMES = 8  # from which the time for all is told
_MOST_NAMED = 5  # files that could not be read, each in a warning of its own


class IndexSearch:
    """With `keeps_weak`, a frame with no detection is a hit too, by its best candidate."""

    def __init__(
        self,
        catalogue: Catalogue,
        segments: Sequence[Segment],
        detector: FrameDetector,
        *,
        top: int | None,
        keeps_weak: bool,
        progress: Progress,
        stop: threading.Event,
    ) -> None:
        self._ranking = Ranking(top)
        self.nearest: dict[int, Hit] = {}  # by class id, the frame with its best candidate
        self.warnings: list[str] = []
        self._catalogue = catalogue
        self._segments = segments
        self._detector = detector
        self._top = top
        self._keeps_weak = keeps_weak
        self._progress = progress
        self._stop = stop
        self._best_logits: dict[int, dict[int, float]] = {}  # by frame that is done, and class id
        self._tried: set[int] = set()  # the frames whose pictures have been asked for
        self._unread: list[JnnError] = []
        self._edited: dict[str, bool] = {}  # by path

    def run(self) -> list[Match]:
        """Queries that need pictures come first, since a look at a frame answers every query."""
        class_ids = defaultdict[str, list[int]](list)
        for class_id, query in self._detector.search.queries.items():
            class_ids[query.match].append(class_id)
        if class_ids["appearance"]:
            self._search_every_picture(class_ids["appearance"])
        elif class_ids["instance"]:
            for class_id in class_ids["instance"]:
                self._judge_likeliest(class_id)
            self._tell_of_unjudged()
        for class_id in class_ids["kind"]:
            self._search_by_kind(class_id)
        self._tell_of_unread()
        matches = self._ranking.matches()
        edited = {path for path, is_edited in self._edited.items() if is_edited}
        missing = {match.path for match in matches if not os.path.exists(match.path)}
        self._tell_of_files("Left out, having changed since they were indexed", edited)
        self._tell_of_files("Matches that are missing now, or not mounted", missing)
        return matches

    def _search_by_kind(self, class_id: int) -> None:
        """Wanted regions grow rarer down a rough ranking, so it stops when half of one has none."""
        for shortlist in self._shortlist(class_id).rounds():
            self._look_without_pictures(shortlist.frames[:1])  # to tell how near it came
            wanted = self._wanted(shortlist.frames, class_id)
            for start in range(0, len(wanted), _FRAMES_AT_ONCE):
                batch = wanted[start : start + _FRAMES_AT_ONCE]
                self._look_without_pictures(self._wanted(batch, class_id))  # the bar may have risen
            if shortlist.deep and not self._wanted(shortlist.deep, class_id):
                return

    def _judge_likeliest(self, class_id: int) -> None:
        """It goes on to twice the rank of the last frame in which the object was found."""
        likeliest = _each_once(self._shortlist(class_id).rounds())
        judged: list[Likely] = []
        to_judge = max(LEAST_JUDGED, self._top or 0)
        while len(judged) < to_judge and not self._stop.is_set():
            more = list(islice(likeliest, to_judge - len(judged)))
            if not more:
                return
            stored = self._catalogue.frames(each.frame for each in more)
            self._look_at_pictures({frame: each.info for frame, each in stored.items()})
            judged += [each._replace(logit=self._logit(each.frame, class_id)) for each in more]
            passing = [each for each in judged if each.logit > self._detector.thresholds[class_id]]
            if found := self._wanted(passing, class_id):
                last_rank = judged.index(found[-1]) + 1
                to_judge = max(to_judge, 2 * last_rank)

    def _search_every_picture(self, class_ids: Sequence[int]) -> None:
        """The kinds model says only which come first."""
        infos = self._catalogue.frame_infos()
        likely = [each for n in class_ids for each in next(self._shortlist(n).rounds()).frames]
        likely.sort(key=lambda each: -each.logit)
        first = {each.frame: infos[each.frame] for each in likely if each.frame in infos}
        self._look_at_pictures(first | infos, tells_time=True)
        if self._stop.is_set():
            self._warn(f"Stopped after {len(self._best_logits):,} of {len(infos):,} pictures.")

    def _wanted(self, frames: Sequence[Likely], class_id: int) -> list[Likely]:
        """Those that would be in the answer as it stands, if only as further times of a match."""
        bar, clips = self._ranking.bar()
        threshold = self._detector.thresholds[class_id]

        def is_wanted(each: Likely) -> bool:
            if each.logit > threshold:
                return each.logit >= bar or each.content in clips
            return self._keeps_weak and each.logit >= bar

        return list(filter(is_wanted, frames))

    def _look_without_pictures(self, frames: Sequence[Likely]) -> None:
        new = [each.frame for each in frames if each.frame not in self._best_logits]
        for hit in self._detector.without_pictures(new):
            self._add(hit)

    def _look_at_pictures(self, frames: dict[int, FrameInfo], tells_time: bool = False) -> None:
        """In that order, except that all the frames of one file are read together."""
        new = {frame: info for frame, info in frames.items() if frame not in self._tried}
        before = len(self._tried)
        self._tried.update(new)
        began = time.monotonic()
        with closing(read_ahead(self._pictures(new))) as ready:
            for done, (frame, pixels) in enumerate(ready, 1):
                if self._stop.is_set():
                    return
                for hit in self._detector.with_picture(frame, pixels):
                    self._add(hit)
                self._progress(before + done, len(self._tried))
                if tells_time and done == min(_TIMED_FRAMES, len(new)):
                    seconds = (time.monotonic() - began) * len(new) / done
                    log.info(
                        "A query by appearance cannot be shortlisted, so all %s pictures are "
                        "searched, the likeliest first. That takes about %s.",
                        f"{len(new):,}",
                        in_words(seconds),
                    )

    def _pictures(self, frames: dict[int, FrameInfo]) -> Iterator[tuple[int, Pixels]]:
        ids_by_content = defaultdict[int, list[int]](list)
        for frame, info in frames.items():
            ids_by_content[info.content].append(frame)
        for content_id, ids in ids_by_content.items():
            ids.sort()
            content = self._catalogue.contents([content_id]).get(content_id)
            if content is None:  # it has just been removed
                continue
            try:
                read = pictures.read_frames(content, [frames[frame] for frame in ids])
                yield from zip(ids, read, strict=False)
            except JnnError as error:
                self._unread.append(error)

    def _add(self, hit: Hit) -> None:
        found = hit.found
        files = {p: state for p, state in hit.content.files.items() if not self._is_edited(p, hit)}
        if not files:
            self._best_logits[hit.frame] = {}
            return
        hit = replace(hit, content=hit.content._replace(files=files))
        logits = {int(each[row.QUERY]): float(each[row.LOGIT]) for each in found.best}
        for class_id, logit in logits.items():
            nearest = self.nearest.get(class_id)
            if nearest is None or logit > self._logit(nearest.frame, class_id):
                self.nearest[class_id] = hit
        self._best_logits[hit.frame] = logits
        if len(found.rows):
            self._ranking.add(hit)
        elif self._keeps_weak and len(found.best):
            self._ranking.add(hit.by_best_candidate())

    def _is_edited(self, path: str, hit: Hit) -> bool:
        """Then its boxes are of another picture. A file that is missing may yet come back."""
        if path not in self._edited:
            self._edited[path] = os.path.exists(path) and not pictures.holds(path, hit.content)
        return self._edited[path]

    def _logit(self, frame: int, class_id: int) -> float:
        return self._best_logits.get(frame, {}).get(class_id, row.DEAD)

    def _shortlist(self, class_id: int) -> Shortlist:
        detector = self._detector
        return Shortlist(
            self._catalogue, self._segments, detector.packer, detector.scorer, class_id
        )

    def _tell_of_unjudged(self) -> None:
        total = self._catalogue.count_frames()
        if len(self._best_logits) + len(self._unread) < total:
            self._warn(
                f"By instance, only the {len(self._best_logits):,} likeliest of {total:,} pictures "
                "were judged. A higher --top judges more."
            )

    def _tell_of_unread(self) -> None:
        errors = list({str(error): error for error in self._unread}.values())
        for error in errors[:_MOST_NAMED]:
            self._warn(f"{error.cause}, so it was searched only by words and kind: {error.fix}.")
        if len(errors) > _MOST_NAMED:
            self._warn(f"The same goes for {len(errors) - _MOST_NAMED:,} more files.")

    def _tell_of_files(self, what: str, paths: set[str]) -> None:
        if paths:
            more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            self._warn(f"{what}: {encodable(min(paths))}{more}. jnn-index updates the index.")

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        log_warning(warning)


def _each_once(rounds: Iterator[Round]) -> Iterator[Likely]:
    seen = set()
    for shortlist in rounds:
        for each in shortlist.frames:
            if each.frame not in seen:
                seen.add(each.frame)
                yield each
