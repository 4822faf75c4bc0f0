"""`Summary`: a report's totals, kept up while a stream runs, in memory that does not grow."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from jnn_deploy._support.files import PathLike, writing
from jnn_deploy.outputs.paths import partial_name
from jnn_deploy.outputs.sinks import Sink
from jnn_deploy.report import summary_files
from jnn_deploy.report.recorder import Recorder
from jnn_deploy.report.records import FrameRecord
from jnn_deploy.report.summary_files import NamedSpan, QuerySummary
from jnn_deploy.report.thumbnails import QueryThumbnails
from jnn_deploy.report.totals import Rules, ScreenTime, Span
from jnn_deploy.search.result import Result
from jnn_deploy.sources.timed import Ended

_REWRITE_SECONDS = 60.0
_FRAMES_IN_A_PIECE = 512  # so many are recorded, and then counted together


class Summary(Sink):
    """Writes `path` as .csv and .html: when closed, and every minute while a source is live.

    A frame's answer holds until the next frame that was searched, but never across an outage.
    """

    def __init__(self, path: PathLike) -> None:
        self.csv, self.html = summary_paths(Path(path))
        self._summaries: dict[str, dict[str, QuerySummary]] = {}  # by source, then by query
        self._query_numbers: dict[str, int] = {}
        self._uncounted: dict[str, Recorder] = {}  # by source
        # Spans that have ended wait on disk, so that a week takes no more memory than a minute.
        self._span_file = tempfile.TemporaryFile("a+", encoding="ascii")  # noqa: SIM115
        self._saved_at = time.monotonic()
        self._live = False

    def write(self, result: Result) -> None:
        """Count that frame."""
        source = result.source
        self._live = self._live or result.live
        rewrite_is_due = result.live and time.monotonic() - self._saved_at > _REWRITE_SECONDS
        if result.timed.resumed:
            self._count(source, until=None)
        elif rewrite_is_due or len(self._uncounted.get(source, ())) >= _FRAMES_IN_A_PIECE:
            self._count(source, until=result.time)
        if rewrite_is_due:
            self._save(self.csv, self.html)

        summaries = self._summaries.setdefault(source, {})
        for name in result.queries.values():
            if name not in summaries:
                summaries[name] = QuerySummary(ScreenTime(Rules()), QueryThumbnails(name))
        for summary in summaries.values():
            summary.thumbnails.see(result)
        if source not in self._uncounted:
            self._uncounted[source] = Recorder(source, self._query_numbers)
        self._uncounted[source].add(msgspec.convert(result.to_record(), FrameRecord))

    def end(self, ended: Ended) -> None:
        source = ended.source
        last = self._uncounted[source].last if source in self._uncounted else None
        end_is_known = last is not None and ended.time > last.time
        self._count(source, until=ended.time if end_is_known else None)
        for name, summary in self._summaries.get(source, {}).items():
            self._store(source, name, summary.total.finish())

    def close(self, keep: bool = True) -> None:
        if self._span_file.closed:
            return
        with self._span_file:
            for source in self._summaries:
                self.end(Ended(source))
            partial_csv = partial_name(self.csv)
            partial_html = partial_name(self.html)
            if self._may_use_final_names(keep):
                self._save(self.csv, self.html)
                partial_csv.unlink(missing_ok=True)
                partial_html.unlink(missing_ok=True)
            elif self._summaries:
                self._save(partial_csv, partial_html)

    def spans(self) -> Iterator[NamedSpan]:
        """Each appearance and each gap that has been counted so far."""
        if not self._span_file.closed:
            self._span_file.seek(0)
            for line in self._span_file:
                yield NamedSpan.from_json(line)
        for source, summaries in self._summaries.items():
            for name, summary in summaries.items():
                if summary.total.open:
                    yield NamedSpan(source, name, summary.total.open)

    def _may_use_final_names(self, keep: bool) -> bool:
        if self._live:  # they have been rewritten all along
            return True
        if not keep:
            return False
        if self.replaces:
            return True
        # A source has failed. What the others gave may be saved, but must replace nothing.
        return bool(self._summaries) and not (self.csv.exists() or self.html.exists())

    def _count(self, source: str, until: float | None) -> None:
        """Add that source's recorded frames to its totals. The last one holds `until` then."""
        recorder = self._uncounted.pop(source, None)
        if recorder is None:
            return
        if until is not None:
            until = round(until, 6)  # as the next record's time will be
        footage = recorder.footage(until)
        for name, summary in self._summaries[source].items():
            self._store(source, name, summary.total.add(footage, self._query_numbers[name]))

    def _store(self, source: str, query: str, spans: Iterable[Span]) -> None:
        for span in spans:
            with writing(Path(tempfile.gettempdir())):
                self._span_file.write(NamedSpan(source, query, span).to_json() + "\n")

    def _save(self, csv: Path, html: Path) -> None:
        summary_files.write_table(csv, self._summaries, self.spans())
        summary_files.write_page(html, self._summaries, self.spans())
        self._saved_at = time.monotonic()


def summary_paths(path: Path) -> tuple[Path, Path]:
    """The spreadsheet's and the page's."""
    stem = path.with_suffix("") if path.suffix.lower() in (".csv", ".html") else path
    return Path(f"{stem}.csv"), Path(f"{stem}.html")
