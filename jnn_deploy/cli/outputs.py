"""From the outputs that a user names to sinks, with every refusal made before the work starts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from jnn_deploy._support.files import check_folder, check_outputs, write_whole
from jnn_deploy.bundle import model_files
from jnn_deploy.cli.events import Delivery
from jnn_deploy.cli.values import STDOUT
from jnn_deploy.errors import JnnError, printable
from jnn_deploy.events.regions import Regions
from jnn_deploy.imaging.drawing import check_picture_name
from jnn_deploy.outputs.paths import PathTemplate, partial_name
from jnn_deploy.outputs.sinks import JsonLines, Pictures, Printed, Sink, Window
from jnn_deploy.report.summary import Summary, summary_paths
from jnn_deploy.search.result import Result
from jnn_deploy.sources.pdf import is_pdf
from jnn_deploy.sources.readers import PdfFile, Reader, Unreadable
from jnn_deploy.streaming.stream import Stream

if TYPE_CHECKING:
    from jnn_deploy.outputs.event_sink import EventSink, Records


@dataclass(frozen=True)
class Outputs:
    save: Path | None = None
    jsonl: Path | None = None
    summary: Path | None = None
    show: bool = False
    blur: bool = False
    force: bool = False
    regions: Regions = field(default_factory=Regions)
    delivery: Delivery = field(default_factory=Delivery)

    @property
    def makes_events(self) -> bool:
        return bool(self.delivery.sends or self.regions)

    def check(self, readers: Sequence[Reader], inputs: Sequence[Path], model: Path | None) -> None:
        """Refuse an output that would replace an input, another output or an existing file."""
        fresh: list[Path] = []  # written anew
        growing: list[Path] = []  # appended to, or given another name if taken
        if self.blur:
            self._check_blur()
        if self.summary:
            fresh += summary_paths(self.summary)
        for suffix, names in self._saved_sources(readers).items():
            template = self._save_template(names, suffix)
            if len(names) > 1 and not template.by_source:
                raise JnnError(
                    f"{self.save} can hold one source", "give a folder, or put {source} in it"
                )
            paths = [template.path(name) for name in names]
            if len(names) > 1:  # one that a folder is in the way of fails in its turn
                paths = [path for path in paths if not path.is_dir()]
            if template.dated and suffix == "mp4":
                growing += paths
            else:
                fresh += paths
        if self._jsonl_file:
            template = PathTemplate(self._jsonl_file, (reader.name for reader in readers))
            of_cameras = {template.path(reader.name) for reader in readers if reader.live}
            growing += of_cameras
            fresh += {template.path(reader.name) for reader in readers} - of_cameras
        if self.makes_events:
            self._check_events(readers)
        if self.delivery.file:
            if _any_live(readers):
                growing.append(self.delivery.file)
            else:
                fresh.append(self.delivery.file)
        read = [*inputs, *model_files(model), *(reader.path for reader in readers)]
        check_outputs([*fresh, *growing, *map(partial_name, fresh)], read, force=True)
        check_outputs(fresh, [], self.force)

    def sinks(self, stream: Stream) -> Iterator[Sink]:
        """One at a time, so that the caller can close the earlier ones if a later one fails."""
        readers = stream.readers
        saved = self._saved_sources(readers)
        clips = [reader.name for reader in readers if not reader.still]
        events = None
        if self.makes_events:
            events = self._event_sink(readers, stream.query_names)
            yield events
        if self.show:
            yield Window(stream.stop)
        if "jpg" in saved:
            template = self._save_template(saved["jpg"], "jpg")
            yield Pictures(template, left_out=saved.get("pdf", ()), force=self.force)
        if "pdf" in saved:
            from jnn_deploy.outputs.marked_pdf import MarkedPdf

            originals = {each.name: each.path for each in readers if each.name in saved["pdf"]}
            yield MarkedPdf(self._save_template(saved["pdf"], "pdf"), originals)
        if self.save and clips:
            from jnn_deploy.outputs.writer import VideoWriter

            yield VideoWriter(
                self._save_template(clips, "mp4").text,
                force=self.force,
                sources=clips,
                decorate=events.decorate if events else None,
            )
        if self.summary:
            yield Summary(self.summary)

        # A line for each frame of a video would bury whatever else was asked for.
        has_video_output = clips and (self.save or self.summary or self.show or events)
        if self._jsonl_file:
            is_shared = "{source}" not in str(self._jsonl_file)
            yield JsonLines(
                self._jsonl_file,
                append=is_shared and _any_live(readers),
                sources=(reader.name for reader in readers),
            )
        elif self.jsonl == STDOUT:
            yield Printed(as_json=True)
        elif not has_video_output:
            yield Printed(as_json=False)

    def photo_sinks(
        self, readers: Sequence[Reader], draw: Callable[[Result], Image.Image]
    ) -> list[Sink]:
        """For still sources whose pictures `draw` makes."""
        names = [reader.name for reader in readers]
        sinks: list[Sink] = []
        if self.save:
            sinks.append(Pictures(self._save_template(names, "jpg"), draw=draw, force=self.force))
        if self._jsonl_file:
            sinks.append(JsonLines(self._jsonl_file, append=False, sources=names))
        elif self.jsonl == STDOUT:
            sinks.append(Printed(as_json=True))
        return sinks

    def check_for_index(self, top: int | None) -> None:
        """The matches' names are not known yet, and a search may take hours."""
        if self.summary or self.show or self.makes_events:
            raise JnnError(
                "--index gives matches, and no video to show, time or watch",
                "use --save, or --jsonl and then jnn-report",
            )
        if "{source}" in str(self.jsonl):
            raise JnnError("--index gives one list of matches", "give --jsonl one file")
        check_outputs([self._jsonl_file], [], self.force)
        if not self.save:
            return
        if top != 1 and not self._save_template([], "jpg").by_source:
            raise JnnError(f"{self.save} can hold one match", "give a folder, or --top 1")
        check_outputs([self._save_template([], "jpg").path("")], [], self.force)
        if self.save.is_dir() and any(self.save.iterdir()) and not self.force:
            raise JnnError(
                f"{self.save} is not empty", "add --force to write there, or choose another folder"
            )

    def write_no_results(self) -> None:
        """So that an earlier file is not taken for this run's."""
        if self._jsonl_file:
            write_whole(PathTemplate(self._jsonl_file).path(""), b"")

    def for_cluster(self) -> Path:
        """Where a sweep writes its results."""
        path = self._jsonl_file
        is_one_file = path and path.suffix == ".jsonl" and "{source}" not in str(path)
        has_others = self.save or self.summary or self.show or self.makes_events
        if path is None or is_one_file or has_others:
            raise JnnError(
                "--ray writes a file for each source", "give --jsonl a folder, and no other output"
            )
        return path

    @property
    def _jsonl_file(self) -> Path | None:
        return None if self.jsonl == STDOUT else self.jsonl

    def _check_blur(self) -> None:
        if not (self.save or self.show or self.delivery.snapshots):
            raise JnnError("--blur changes video and pictures, and none are saved", "give --save")
        if self.save and is_pdf(self.save):
            raise JnnError(
                "a PDF would still hold what lies under a blur", "save its pages as .png"
            )

    def _check_events(self, readers: Sequence[Reader]) -> None:
        if all(reader.still for reader in readers):
            raise JnnError("events happen in video, and these sources are pictures", "give a video")
        if self.delivery.events == STDOUT and self.jsonl == STDOUT:
            raise JnnError("--events and --jsonl are both on stdout", "give one of them a file")
        self.regions.check_sources([reader.name for reader in readers])
        if self.delivery.snapshots:
            check_folder(self.delivery.snapshots)

    def _event_sink(self, readers: Sequence[Reader], queries: Sequence[str]) -> EventSink:
        """Events that go nowhere else are printed, unless the results are."""
        tell = None
        if self.delivery.events == STDOUT:
            tell = _print_events_as_json
        elif not self.delivery.sends and self.jsonl != STDOUT:
            tell = _print_events
        sink = self.delivery.sink(self.regions, tell, append=_any_live(readers))
        for reader in readers:
            if reader.live:
                sink.expect(reader.name, queries)
        return sink

    def _saved_sources(self, readers: Sequence[Reader]) -> dict[str, list[str]]:
        """The names of the sources that are saved, by the suffix that they get in a folder."""
        if self.save is None:
            return {}
        takes_pdfs = not self.blur and (_is_folder(self.save) or is_pdf(self.save))
        by_suffix: dict[str, list[str]] = {}
        for reader in readers:
            if isinstance(reader, Unreadable):
                continue
            if isinstance(reader, PdfFile) and takes_pdfs:
                suffix = "pdf"
            elif reader.still:
                suffix = "jpg"
            else:
                suffix = "mp4"
            by_suffix.setdefault(suffix, []).append(reader.name)
        return by_suffix

    def _save_template(self, names: Sequence[str], suffix: str) -> PathTemplate:
        assert self.save
        if _is_folder(self.save):
            return PathTemplate(self.save / f"{{source}}.{suffix}", names)
        if suffix == "jpg":
            check_picture_name(self.save)
        return PathTemplate(self.save, names)


def _is_folder(path: Path) -> bool:
    """It need not exist yet."""
    return path.is_dir() or not path.suffix


def _any_live(readers: Sequence[Reader]) -> bool:
    return any(reader.live for reader in readers)


def _print_events_as_json(records: Records) -> None:
    for record in records:
        print(json.dumps(record), flush=True)


def _print_events(records: Records) -> None:
    for record in records:
        subject = f"{record['query']} #{record['track']} " if record["query"] else ""
        what = " ".join(record[key] for key in ("type", "place", "direction") if record[key])
        print(printable(f"{record['source']} {record['time']:.2f}s: {subject}{what}"), flush=True)
