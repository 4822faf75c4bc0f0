"""One run of the writer: what is new is embedded, and what is gone is removed."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from jnn_deploy._support.files import is_pipe, sha256
from jnn_deploy._support.progress import Progress
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.index import scanning, segments
from jnn_deploy.index.catalogue import (
    Catalogue,
    EmbeddedFrame,
    FileState,
    HashedFile,
    Header,
    Sources,
)
from jnn_deploy.index.embedding import Finished, Progressed, Reached, Task
from jnn_deploy.index.packing import Packer
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.sources.folders import VIDEO_SUFFIXES

Embed = Callable[[Iterable[Task]], Generator[Progressed, None, None]]
_BATCH_SECONDS = 2.0  # of work, which is the most that a kill loses
_HASHING_SECONDS = 0.2  # of files that are entered in the catalogue together


@dataclass
class Added:
    """What a run did. The numbers are of files."""

    embedded: int = 0  # new or edited
    reused: int = 0  # moved, copied or touched: their content was there already
    unchanged: int = 0
    removed: int = 0  # deleted, and not moved
    errors: list[JnnError] = field(default_factory=list)  # one for each that could not be read
    warnings: list[str] = field(default_factory=list)


class Adding:
    """The caller holds the writer's lock."""

    def __init__(self, catalogue: Catalogue, header: Header, progress: Progress) -> None:
        self._catalogue = catalogue
        self._packer = Packer(header.depth)
        self._max_fps = header.options.max_fps
        self._progress = progress
        self._added = Added()
        self._known = catalogue.files()
        self._waiting: dict[str, FileState] = {}  # the files that may need embedding
        self._expected: dict[str, int] = {}  # how many frames each of them is likely to have
        self._copies: dict[str, int] = {}  # by path, a content that another file brings
        self._failed_paths: dict[int, str] = {}  # by content
        self._done_frames = 0  # of those that are finished
        self._reused_frames = 0  # of those that turned out to need no work

    def run(self, sources: Sources, embed: Embed) -> Added:
        present = self._present(sources)
        scan = scanning.scan({path: present[path] for path in filter(os.path.exists, present)})
        self._warn(*scan.warnings)
        self._fail(*scan.errors)
        unseen = [path for path in self._known if path not in scan.files]
        missed = [path for path in unseen if scanning.lies_in(path, present)]
        absent_drives = scanning.absent_drives(self._known, self._catalogue.folder)
        on_absent_drives = {path for path in missed if self._mount_of(path) in absent_drives}
        deleted = self._remove_if_gone(set(missed) - on_absent_drives)

        for path, state in scan.files.items():
            known = self._known.get(path)
            if known and known.is_whole and known.state == state:
                self._added.unchanged += 1
            else:
                self._waiting[path] = state
                self._expected[path] = self._expected_frames(path)
        if self._waiting:
            with closing(embed(self._tasks())) as items:
                self._store(items)
            self._settle_copies()
        # A file that would be kept goes too, if its content has turned up at another path.
        arrived = set(self._copies.values())
        moved = self._remove_if_gone(p for p in unseen if self._known[p].content in arrived)
        self._added.removed = len(deleted - moved)
        for mount in sorted(set(map(self._mount_of, on_absent_drives - moved))):
            self._warn(
                f"The drive that was at {mount} seems not to be mounted, so its files stay in the "
                "index. jnn-index --forget removes them."
            )
        self._remove_vanished_sources()
        self._catalogue.remove_unused_contents()
        segments.store_segments(self._catalogue, self._packer, with_last=True)
        return self._added

    def _present(self, sources: Sources) -> Sources:
        """Less those that may be on a drive that is not mounted, or that never were."""
        present = {}
        for source, recursive in sources.items():
            is_file = os.path.isfile(source) or source in self._known
            if scanning.is_reachable(os.path.dirname(source) if is_file else source):
                present[source] = recursive
            elif any(scanning.lies_in(path, {source}) for path in self._known):
                self._warn(
                    f"{source} is missing or empty, as if its drive were not mounted, so its files "
                    "stay in the index. jnn-index --forget removes them."
                )
            else:
                problem = "holds no files" if os.path.exists(source) else "does not exist"
                self._fail(JnnError(f"{source} {problem}", "check the path"))
                self._catalogue.remove_sources([source])
        self._catalogue.add_sources(present)
        return present

    def _mount_of(self, path: str) -> str:
        return self._known[path].state.mount

    def _remove_if_gone(self, paths: Iterable[str]) -> set[str]:
        """Returns those that were."""
        gone = {path for path in paths if scanning.is_gone(path, self._known[path].state)}
        self._catalogue.remove_files(gone)
        return gone

    def _remove_vanished_sources(self) -> None:
        """Those that no longer exist, and have no file left in the index."""
        missing = {each for each in self._catalogue.sources() if not os.path.exists(each)}
        if missing:
            for path in self._catalogue.files():
                missing -= {path, *map(str, Path(path).parents)}
            self._catalogue.remove_sources(missing)

    def _expected_frames(self, path: str) -> int:
        if Path(path).suffix.lower() not in VIDEO_SUFFIXES or is_pipe(path):
            return 1
        from jnn_deploy.sources.decoding import count_frames  # it loads FFmpeg

        return count_frames(Path(path), StreamOptions(max_fps=self._max_fps)) or 1

    def _tasks(self) -> Iterator[Task]:
        """One for each content that is not whole. An embedder may draw them on its own thread."""
        begun = set()
        for batch in self._hashed_batches():
            for path, known in self._catalogue.link_files(batch).items():
                if known.is_whole or known.content in begun:
                    self._copies[path] = known.content
                    self._reused_frames += self._expected[path]
                else:
                    begun.add(known.content)
                    yield Task(path, known.content, self._catalogue.last_frame_of(known.content))

    def _settle_copies(self) -> None:
        for path, content in self._copies.items():
            if content in self._failed_paths:
                cause = (
                    f"{path} is a copy of {self._failed_paths[content]}, which could not be read"
                )
                self._fail(JnnError(cause, "copy it again"))
            else:
                self._added.reused += 1

    def _hashed_batches(self) -> Iterator[list[HashedFile]]:
        """A little at a time, so that a file is still in the disk's cache when it is decoded."""
        batch = []
        began = time.monotonic()
        for path, state in self._waiting.items():
            if is_pipe(path):
                self._fail(JnnError(f"{path} is a pipe or a device", "give a regular file"))
                continue
            try:
                batch.append(HashedFile(path, state, sha256(Path(path))))
            except OSError as error:
                self._fail(scanning.unreadable(path, error))
            if time.monotonic() - began > _HASHING_SECONDS:
                yield batch
                batch = []
                began = time.monotonic()
        yield batch

    def _store(self, items: Iterable[Progressed]) -> None:
        total = sum(self._expected.values())
        batch = _Batch(self._catalogue, self._packer)
        self._progress(0, total)
        try:
            for item in items:
                seconds_into_clip = 0.0
                if isinstance(item, Finished):
                    self._finish(item, batch)
                elif isinstance(item, Reached):
                    seconds_into_clip = item.seconds
                else:
                    batch.frames.append(item)
                    seconds_into_clip = item.info.until
                batch.write_if_due()
                left = total - self._reused_frames
                done = self._done_frames + round(seconds_into_clip * self._max_fps)
                self._progress(min(done, left), left)
        finally:  # so that Ctrl-C loses nothing
            batch.write()

    def _finish(self, finished: Finished, batch: "_Batch") -> None:
        task = finished.task
        self._done_frames += self._expected[task.path]
        self._added.warnings += dict.fromkeys(finished.warnings)  # its reader has logged them
        error = finished.error
        if not os.path.exists(task.path):  # its drive may have been unplugged, so its frames stay
            error = JnnError(f"{task.path} vanished while it was read", "add it again")
        elif not scanning.is_unchanged(task.path, self._waiting[task.path]):
            batch.write()
            self._catalogue.remove_frames_of(task.content)  # they may not be of that content
            error = JnnError(f"{task.path} changed while it was read", "add it again")
        if error:
            self._failed_paths[task.content] = task.path
            self._fail(error)
        else:
            batch.whole_contents.append(task.content)
            self._added.embedded += 1

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            self._added.warnings.append(warning)
            log_warning(warning)

    def _fail(self, *errors: JnnError) -> None:
        for error in errors:
            self._added.errors.append(error)
            log_warning(str(error))


class _Batch:
    """Frames on their way to the catalogue."""

    def __init__(self, catalogue: Catalogue, packer: Packer) -> None:
        self.frames: list[EmbeddedFrame] = []
        self.whole_contents: list[int] = []
        self._catalogue = catalogue
        self._packer = packer
        self._written = time.monotonic()

    def write_if_due(self) -> None:
        if time.monotonic() - self._written > _BATCH_SECONDS:
            self.write()
            segments.store_segments(self._catalogue, self._packer, with_last=False)

    def write(self) -> None:
        frames = self.frames
        whole_contents = self.whole_contents
        self.frames = []  # first, so that a write that fails is never repeated
        self.whole_contents = []
        self._catalogue.add_frames(frames, whole_contents)
        self._written = time.monotonic()
