"""The latest events, for clients that connect or come back. A file keeps them over a restart."""

import json
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jnn_deploy._support.files import write_whole, writing

KEPT = 1000
Record = dict[str, Any]


class EventLog:
    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        lines = path.read_bytes().split(b"\n")[:-1] if path and path.exists() else []
        self._records = deque[Record](map(json.loads, lines), maxlen=KEPT)
        self._count = len(self._records)  # each event has a number, from 0
        self._appended = KEPT  # so the first write replaces a line that a kill cut short

    def extend(self, records: Sequence[Record]) -> None:
        with self._lock:
            self._records.extend(records)
            self._count += len(records)
            if self._path and self._appended >= KEPT:
                write_whole(self._path, _lines(self._records))
                self._appended = 0
            elif self._path:
                with writing(self._path), self._path.open("ab") as file:
                    file.write(_lines(records))
                self._appended += len(records)

    def number_after(self, last_id: str | None) -> int:
        """With no id, that of the next event. With an id that is not kept, that of the oldest."""
        with self._lock:
            if last_id is None:
                return self._count
            first = self._count - len(self._records)
            return next(
                (n for n, x in enumerate(self._records, first + 1) if x["id"] == last_id), 0
            )

    def since(self, number: int) -> tuple[list[Record], int]:
        """Those from that number on, and the next one's number."""
        with self._lock:
            new = self._count - number
            return list(self._records)[-new:] if new else [], self._count


def _lines(records: Sequence[Record]) -> bytes:
    return "".join(json.dumps(each) + "\n" for each in records).encode()
