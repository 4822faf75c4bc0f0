"""Which footage each record belongs to, and one timeline for a camera's several runs."""

from jnn_deploy._support.names import canonical
from jnn_deploy.report.recorder import Recorder, timestamp
from jnn_deploy.report.records import FrameRecord

_LEAST_GAP = 0.001  # seconds between two runs


class Sorter:
    """Hands each record to a recorder: one for each camera, picture, match, and run over a file."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.recorders: list[Recorder] = []
        self.warnings: list[str] = []
        self._latest: dict[str, Recorder] = {}  # by source
        self._offsets: dict[str, float] = {}  # by camera, the seconds to add to its current run
        self._first_spelling: dict[str, str] = {}  # of each source, by its canonical name
        self._in_this_file: dict[str, str] = {}  # the same, within the current file

    def begin_file(self) -> None:
        self._in_this_file.clear()

    def add(self, record: FrameRecord) -> None:
        source = record.source = self._source_of(record)
        last = self._latest[source].last if source in self._latest else None
        if last is not None and last.utc and record.utc:
            self._continue_camera(record, last)
        elif last is None or _begins_anew(record, last):
            self._latest[source] = Recorder(source, self.names)
            self.recorders.append(self._latest[source])
        self._latest[source].add(record)

    def _source_of(self, record: FrameRecord) -> str:
        """Two spellings of a name are one source, unless one run read a file under each."""
        name = canonical(record.source)
        is_twin = self._in_this_file.setdefault(name, record.source) != record.source
        if record.source in self._latest or (is_twin and not record.utc):
            return record.source
        return self._first_spelling.setdefault(name, record.source)

    def _continue_camera(self, record: FrameRecord, last: FrameRecord) -> None:
        """A restarted run counts from 0 again. Its times are moved to follow the earlier run's."""
        offset = self._offsets.get(record.source, 0.0)
        restarted = record.frame <= last.frame or record.time + offset < last.time
        if restarted:
            gap = timestamp(record.utc or "") - timestamp(last.utc or "")
            if gap <= 0:
                self.warnings.append(
                    f"The clock of {record.source} went back from {last.utc} to {record.utc}. "
                    "The later run is counted as following at once."
                )
                gap = max(last.duration or 0, _LEAST_GAP)
            offset = last.time + gap - record.time
            self._offsets[record.source] = offset
            record.resumed = True
        record.time += offset


def _begins_anew(record: FrameRecord, last: FrameRecord) -> bool:
    is_picture = record.duration == 0
    is_match = record.rank is not None
    return is_picture or is_match or record.frame <= last.frame or record.time < last.time
