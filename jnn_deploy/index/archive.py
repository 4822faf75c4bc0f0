"""`Index`: embed an archive once, and search it for anything."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from jnn_deploy._support.files import PathLike, check_folder
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.detector import Detector, Queries
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.index import rebuilding, scanning, segments
from jnn_deploy.index.adding import Added, Adding, Embed
from jnn_deploy.index.catalogue import FILE_NAME, Catalogue, Header
from jnn_deploy.index.detecting import FrameDetector
from jnn_deploy.index.embedding import Embedder
from jnn_deploy.index.packing import Packer, import_faiss
from jnn_deploy.index.pictures import read_frames
from jnn_deploy.index.results import IndexResults
from jnn_deploy.index.searching import IndexSearch
from jnn_deploy.methods.regions.examples import model_key
from jnn_deploy.methods.regions.stored import ModelVectors
from jnn_deploy.options.index import IndexKeywords, IndexOptions
from jnn_deploy.options.model import checked
from jnn_deploy.options.search import Search, SearchKeywords
from jnn_deploy.options.values import COUNT
from jnn_deploy.query import listed

if TYPE_CHECKING:
    from typing_extensions import Unpack

Paths = PathLike | Sequence[PathLike]


class Index:
    """A folder, which the first `add` makes. It may be searched from several threads."""

    def __init__(self, folder: PathLike) -> None:
        import_faiss()
        self.folder = Path(folder)
        if self.folder.is_file():
            raise JnnError(f"{folder} is a file, and an index is a folder", "give its folder")
        self._catalogue = Catalogue(self.folder)
        self._segments = segments.LoadedSegments(self._catalogue)

    def __enter__(self) -> Index:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """Its photos, pages and distinct frames of video."""
        return self._catalogue.count_frames() if self._catalogue.header() else 0

    def close(self) -> None:
        """Free the memory that searches took."""
        self._segments.clear()

    def add(
        self,
        sources: Paths,
        detector: Detector,
        *,
        recursive: bool | None = None,
        rebuild: bool = False,
        progress: Progress = unwatched,
        embedder: Callable[[Header], Embed] | None = None,
        **options: Unpack[IndexKeywords],
    ) -> Added:
        """Bring it up to date with these files and folders, or with none, with all that it has.

        Sub-folders are taken unless `recursive` is false, now or when that source was last added.
        `rebuild` starts again from those and from all earlier sources. `options` are the fields of
        `IndexOptions`. `embedder` makes what embeds files in place of the detector, as a cluster.
        """
        given = checked(IndexOptions, options)
        paths = scanning.absolute_paths(_as_list(sources))
        if not self._catalogue.path.exists():
            self._check_new(paths)
            rebuild = False
        engine = detector.model_for("kind").engine
        header = Header(
            uuid=uuid.uuid4().hex,
            model=model_key(engine),
            depth=len(ModelVectors.of(engine).mean),
            options=IndexOptions(**given),
        )
        with self._writing():
            if rebuild:
                catalogue = rebuilding.prepared(self._catalogue, header, given, paths)
            else:
                catalogue = self._catalogue
                if catalogue.header() is None:
                    catalogue.create(header)
            header = _checked_header(catalogue, detector)
            self._check_options(header.options, given)
            earlier = catalogue.sources()
            wanted = earlier if rebuild or not paths else {}
            for path in paths:
                wanted[path] = earlier.get(path, True) if recursive is None else recursive
            embed = embedder(header) if embedder else Embedder(engine, header.options)
            added = Adding(catalogue, header, progress).run(wanted, embed)
            if rebuild:
                self._catalogue.replace_with(catalogue)
        return added

    def forget(self, sources: Paths) -> int:
        """Remove these files, and all under these folders. Returns how many there were."""
        header = _checked_header(self._catalogue)
        paths = set(scanning.absolute_paths(_as_list(sources)))
        catalogue = self._catalogue
        with self._writing():
            files = [path for path in catalogue.files() if scanning.lies_in(path, paths)]
            sources_removed = [s for s in catalogue.sources() if scanning.lies_in(s, paths)]
            catalogue.remove_sources(sources_removed)
            catalogue.remove_files(files)
            catalogue.remove_unused_contents()
            segments.store_segments(catalogue, Packer(header.depth), with_last=True)
        if not (files or sources_removed):
            raise JnnError(f"the index has no file in {min(paths, default='')}", "check the path")
        return len(files)

    def paths(self) -> list[Path]:
        """Of all its files."""
        return [Path(path) for path in self._catalogue.files()]

    def search(
        self,
        detector: Detector,
        queries: Queries,
        conf: float | None = None,
        iou: float | None = None,
        *,
        top: int | None = None,
        passing_only: bool = False,
        progress: Progress = unwatched,
        stop: threading.Event | None = None,
        **options: Unpack[SearchKeywords],
    ) -> IndexResults:
        """A `Result` for each match that passes its threshold, best first.

        With `top`, only that many come; whatever their score, unless `conf` or `passing_only` is
        given too. Setting `stop` ends the reading of pictures, and what was found by then is given.
        """
        search = Search.of({"conf": conf, "iou": iou, **options, "color": "bgr"}, ["top"])
        _refuse_views(search)
        if top is not None:
            COUNT.checked(top, "top")
        if not isinstance(detector, Detector):
            raise JnnError("search takes a Detector first, and then the queries")
        header = _checked_header(self._catalogue, detector)
        current = self._segments.current(header)
        if not current:
            raise JnnError(f"the index {self.folder} holds no pictures", "add some with jnn-index")
        if not listed(queries):
            raise JnnError("there is nothing to look for", "give a query")
        keeps_weak = top is not None and conf is None and not passing_only
        frame_detector = FrameDetector(
            self._catalogue, Packer(header.depth), detector, listed(queries), search, keeps_weak
        )
        run = IndexSearch(
            self._catalogue,
            current,
            frame_detector,
            top=top,
            keeps_weak=keeps_weak,
            progress=progress,
            stop=stop or threading.Event(),
        )
        matches = run.run()
        return IndexResults(
            frame_detector.search,
            matches=matches,
            nearest=run.nearest.values(),
            warnings=[*self._unfinished_warnings(), *run.warnings],
        )

    def check(self, detector: Detector) -> None:
        """Raise unless it exists, and can be searched with this detector's kinds model."""
        _checked_header(self._catalogue, detector)

    def picture(self, frame_id: int) -> Pixels | None:
        """A frame in BGR, by the id that the server gives its clients. None if there is none."""
        frame = self._catalogue.frames([frame_id]).get(frame_id)
        if frame is None:
            return None
        content = self._catalogue.contents([frame.info.content]).get(frame.info.content)
        return next(read_frames(content, [frame.info])) if content else None

    def _check_new(self, sources: Sequence[str]) -> None:
        """Before anything is written, since the first argument may have been meant as a source."""
        check_folder(self.folder)
        if any(self.folder.glob("[!.]*")):
            raise JnnError(
                f"{self.folder} holds other files, and no {FILE_NAME}",
                "name the index's own folder first, as in jnn-index archive/ photos/",
            )
        if not sources:
            raise JnnError(f"there is no index in {self.folder} yet", "give it sources to add")
        if not any(map(os.path.exists, sources)):
            raise JnnError(f"{sources[0]} does not exist", "check the path")

    def _check_options(self, stored: IndexOptions, given: Mapping[str, object]) -> None:
        for name, value in given.items():
            if getattr(stored, name) != value:
                flag = "--" + name.replace("_", "-")
                raise JnnError(
                    f"the index {self.folder} was made with {flag} {getattr(stored, name)}",
                    f"leave that out, or give it to {self._catalogue.rebuild_command}",
                )

    def _unfinished_warnings(self) -> list[str]:
        count = self._catalogue.unfinished_files()
        if not count:
            return []
        warning = (
            f"Some files are not fully indexed: {count:,}. They could not be read, or are still "
            "being added. Run jnn-index again to finish them, or to learn which they are."
        )
        log_warning(warning)
        return [warning]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        check_folder(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise JnnError(
                f"another program is adding to the index {self.folder}", "wait for it to finish"
            ) from None
        with lock:
            yield


def _checked_header(catalogue: Catalogue, detector: Detector | None = None) -> Header:
    header = catalogue.header()
    if header is None:
        raise JnnError(
            f"there is no index in {catalogue.folder}", "make one with jnn-index INDEX SOURCE..."
        )
    key = model_key(detector.model_for("kind").engine) if detector else header.model
    if key != header.model:
        raise JnnError(
            f"the index {catalogue.folder} was made with the model {header.model}, and not {key}",
            f"use that one, or rebuild it with {catalogue.rebuild_command}",
        )
    return header


def _as_list(sources: Paths) -> Sequence[PathLike]:
    return sources if isinstance(sources, (list, tuple)) else [sources]  # type: ignore[list-item]


def _refuse_views(search: Search) -> None:
    if search.tile:
        raise JnnError("an index is tiled when it is made", "give --tile to jnn-index")
    if search.roi:
        raise JnnError("an index holds whole pictures, so roi cannot apply", "use --ignore")
