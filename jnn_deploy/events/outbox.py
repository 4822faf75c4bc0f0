"""Events that wait on disk for one receiver, and the thread that hands them over in order."""

import hashlib
import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from jnn_deploy.errors import JnnError, first_line

log = logging.getLogger("jnn_deploy")
MOST_WAITING = 100_000  # past this, the oldest are dropped
FIRST_PAUSE, LONGEST_PAUSE, LONGEST_ASKED = 0.25, 15.0, 3600.0
_LAST_WAIT = 5.0


class Undelivered(Exception):
    """Its text holds no secret."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Receiver:
    name: str  # for messages, with no secret in it
    address: str

    def send(self, record: dict[str, Any]) -> None:
        """Return once the receiver has it, or raise `Undelivered`."""
        raise NotImplementedError

    def close(self) -> None:
        pass


def default_folder() -> Path:
    return (
        Path(os.environ.get("JNN_STATE_DIR") or platformdirs.user_state_dir("jnn-deploy"))
        / "outbox"
    )


class Outbox:
    """What an earlier run left for the same address goes out first."""

    def __init__(self, receiver: Receiver, folder: Path) -> None:
        self._receiver, self._changed, self._stop = (
            receiver,
            threading.Condition(),
            threading.Event(),
        )
        path = folder / f"{hashlib.sha256(receiver.address.encode()).hexdigest()[:24]}.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS events "
                "(number INTEGER PRIMARY KEY AUTOINCREMENT, record)"
            )
        except (OSError, sqlite3.Error) as error:
            raise JnnError(
                f"cannot keep events in {path} ({error})", "give another --outbox"
            ) from error
        self._failing = self._overflowing = False
        self._thread = threading.Thread(target=self._run, name="jnn-deliver", daemon=True)
        self._thread.start()

    def put(self, records: Sequence[dict[str, Any]]) -> None:
        with self._changed:
            try:
                with self._db:
                    rows = [(json.dumps(record),) for record in records]
                    self._db.executemany("INSERT INTO events (record) VALUES (?)", rows)
                    old = "DELETE FROM events WHERE number <= (SELECT MAX(number) FROM events) - ?"
                    dropped = self._db.execute(old, (MOST_WAITING,)).rowcount
            except sqlite3.Error as error:
                raise JnnError(
                    f"could not keep an event on disk ({error})", "free space"
                ) from error
            self._changed.notify_all()
        if dropped and not self._overflowing:
            log.warning(
                "Over %d events wait for %s. The oldest are dropped.",
                MOST_WAITING,
                self._receiver.name,
            )
        self._overflowing = bool(dropped)

    @property
    def waiting(self) -> int:
        with self._changed:
            return int(self._db.execute("SELECT COUNT(*) FROM events").fetchone()[0])

    def close(self) -> None:
        """A receiver that keeps answering gets the rest."""
        with self._changed:
            while self.waiting and not self._failing and self._changed.wait(_LAST_WAIT):
                pass
            left = self.waiting
            self._stop.set()
            self._changed.notify_all()
        if left:
            log.warning(
                "%d events wait for %s. The next run sends them.", left, self._receiver.name
            )
        self._receiver.close()
        with self._changed:
            self._db.close()

    def _oldest(self) -> tuple[int, str] | None:
        with self._changed:
            while not self._stop.is_set():
                if row := self._db.execute(
                    "SELECT * FROM events ORDER BY number LIMIT 1"
                ).fetchone():
                    return row[0], row[1]
                self._changed.wait()
        return None

    def _run(self) -> None:
        pause = FIRST_PAUSE
        while oldest := self._oldest():
            began = time.monotonic()
            try:
                self._receiver.send(json.loads(oldest[1]))
                self._note(delivered=oldest[0])
                pause = FIRST_PAUSE
            except Exception as error:  # whatever it is, the event must be tried again
                reason = (
                    first_line(error) if isinstance(error, Undelivered) else type(error).__name__
                )
                if not (self._failing or self._stop.is_set()):
                    log.warning(
                        "%s takes no events (%s). They wait on disk.", self._receiver.name, reason
                    )
                self._note(delivered=None)
                asked = min(getattr(error, "retry_after", 0.0), LONGEST_ASKED)
                self._stop.wait(max(asked, pause - (time.monotonic() - began)))
                pause = min(2 * pause, LONGEST_PAUSE)

    def _note(self, delivered: int | None) -> None:
        with self._changed:
            if delivered is not None and not self._stop.is_set():
                with self._db:
                    self._db.execute("DELETE FROM events WHERE number = ?", (delivered,))
            self._failing = delivered is None
            self._changed.notify_all()
