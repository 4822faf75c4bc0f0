"""The sink that turns results into events, and hands those to files and receivers."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from jnn_deploy._support.files import writing
from jnn_deploy.errors import JnnError
from jnn_deploy.events.event import Event
from jnn_deploy.events.outbox import Outbox, default_folder
from jnn_deploy.events.receivers import Receiver
from jnn_deploy.events.watching import Events
from jnn_deploy.imaging.drawing import save_picture
from jnn_deploy.outputs.overlay import draw_regions
from jnn_deploy.outputs.paths import Destination, safe_name
from jnn_deploy.outputs.sinks import Sink, append_line, drawn, open_lines
from jnn_deploy.search.result import Result
from jnn_deploy.sources.timed import Ended

Records = list[dict[str, Any]]
_TICK = 0.5  # seconds between looks for cameras that have gone silent


class EventSink(Sink):
    def __init__(
        self,
        events: Events,
        path: Path | None = None,
        append: bool = False,
        snapshots: Path | None = None,
        receivers: Sequence[Receiver] = (),
        outbox: Path | None = None,
        tell: Callable[[Records], None] | None = None,
    ) -> None:
        """`tell` gets each event's record too, on whichever thread made it."""
        self.events = events
        self._snapshots = snapshots
        self._receivers = receivers
        self._tell = tell
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._file: tuple[Destination, BinaryIO] | None = None
        self._fault: JnnError | None = None
        self._outboxes: list[Outbox] = []
        with ExitStack() as stack:
            for receiver in receivers:
                self._outboxes.append(Outbox(receiver, outbox or default_folder()))
                stack.callback(self._outboxes[-1].close)
            if path:
                with writing(path):
                    self._file = open_lines(path, append)
            self._closers = stack.pop_all()
        threading.Thread(target=self._watch_silences, name="jnn-silence", daemon=True).start()

    def expect(self, camera: str, queries: Sequence[str]) -> None:
        """Tell the receivers of it, and report it as offline if it stays silent from now on."""
        with self._lock:
            self.events.expect(camera)
            for receiver in self._receivers:
                receiver.expect(camera, queries, live=True)

    def write(self, result: Result) -> None:
        if self._fault:
            raise self._fault
        with self._lock:
            self._prepare_receivers(result)
            self._hand_over(self.events.update(result), result)

    def end(self, ended: Ended) -> None:
        with self._lock:
            self._hand_over(self.events.end(ended.source))

    def close(self, keep: bool = True) -> None:
        self._closing.set()
        with self._lock, self._closers:
            self._hand_over(self.events.close())
            if self._file:
                destination, stream = self._file
                self._file = None
                with writing(destination.path):
                    stream.close()
                    destination.finish(keep, self.replaces)

    def decorate(self, picture: Image.Image, source: str) -> None:
        """Draw that source's lines and zones, with their totals so far."""
        draw_regions(picture, self.events, source)

    def _prepare_receivers(self, result: Result) -> None:
        """For a file only what is found, or a folder would announce thousands of topics."""
        queries = result.queries.values() if result.live else result.detections.names
        if result.live or result.timed.duration > 0:  # a still picture gives no events
            for receiver in self._receivers:
                receiver.expect(result.source, list(queries), result.live)

    def _hand_over(self, events: list[Event], result: Result | None = None) -> None:
        if not events:
            return
        records = [event.to_record() for event in events]
        if self._snapshots and result:
            picture = drawn(result)
            if not result.blurred:
                self.decorate(picture, result.source)
            for event, record in zip(events, records, strict=True):
                name = f"{safe_name(event.query or event.source)}-{event.type}-{event.id}.jpg"
                save_picture(picture, self._snapshots / name)
                record["snapshot"] = name
        for outbox in self._outboxes:
            outbox.put(records)
        if self._file:
            destination, stream = self._file
            with writing(destination.path):
                append_line(destination, stream, "".join(json.dumps(x) + "\n" for x in records))
        if self._tell:
            self._tell(records)

    def _watch_silences(self) -> None:
        while not self._closing.wait(_TICK):
            with self._lock:
                try:
                    self._hand_over(self.events.silences())
                except JnnError as error:  # the next result raises it
                    self._fault = error
