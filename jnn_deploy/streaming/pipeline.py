"""The threads: one for each source being read, and one for inference, joined by bounded queues.

readers -> inboxes -> inference (the scheduler) -> outbox -> the consumer
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from jnn_deploy.errors import JnnError
from jnn_deploy.search.batching import Batcher
from jnn_deploy.search.result import StreamItem
from jnn_deploy.sources.readers import Animation, Reader, Reading
from jnn_deploy.sources.timed import Ended, Item, Skipped, TimedFrame
from jnn_deploy.streaming.scheduler import Batch, Scheduler

T = TypeVar("T")
OPEN_FILES = 8
LEAST_AHEAD = 3  # items that a reader may have waiting
_PIXELS_AHEAD = 200_000_000
_POLL = 0.05  # seconds, so that a signal handler need only set a flag
_LAST_WAIT = 1.8  # seconds for which readers are waited for at the end
_KEPT_SOUND = 1000  # audio frames of dropped pictures


class Pipeline:
    def __init__(
        self,
        readers: Sequence[Reader],
        reading: Reading,
        scheduler: Scheduler,
        batch_size: int,
        overlap: bool,
        read_ahead: int,
        work_ahead: int,
        endless: bool = False,
    ) -> None:
        """With `overlap`, two batches are in flight. If `endless`, only a stop ends it."""
        self.finished = False  # every source came to its end
        self.reading_seconds = 0.0
        self.dropped: Counter[str] = Counter()
        self._reading = reading
        self._stop = reading.stop
        self._scheduler = scheduler
        self._batch_size = batch_size
        self._overlap = overlap
        self._read_ahead = read_ahead  # items in an inbox
        self._work_ahead = work_ahead  # results in the outbox, from which inference waits
        self._endless = endless
        self._source_stops = {reader.name: threading.Event() for reader in readers}
        self._fault: BaseException | None = None

        self._changed = threading.Condition()  # it guards all that follows
        self._inboxes = Batcher[Item]()
        self._spent_inboxes: list[deque[Item]] = []  # whose threads have ended
        self._outbox: deque[StreamItem] = deque()
        self._started = False
        self._inferring = True
        self._reader_threads = [self._reader_thread(queue) for queue in _work_queues(readers)]
        self._active_readers = len(self._reader_threads)
        self._inference_thread = self._thread("infer", self._run_inference)

    @property
    def names(self) -> set[str]:
        """Of the sources whose end has not been handed on."""
        return set(self._source_stops)

    def add(self, reader: Reader) -> None:
        with self._changed:
            if not self._inferring or self._stop.is_set():
                raise JnnError("the stream has ended", "make it with endless=True")
            self._source_stops[reader.name] = threading.Event()
            self._active_readers += 1
            thread = self._reader_thread(deque([reader]))
            if self._started:
                self._reader_threads = [each for each in self._reader_threads if each.is_alive()]
                thread.start()
            self._reader_threads.append(thread)

    def remove(self, name: str) -> None:
        stop = self._source_stops.get(name)
        if stop is not None:
            stop.set()

    def items(self) -> Generator[StreamItem, None, None]:
        """Start, and stop again however the consumer leaves."""
        try:
            with self._changed:
                self._started = True
                for thread in (*self._reader_threads, self._inference_thread):
                    thread.start()
            while self._wait_until(lambda: bool(self._outbox) or not self._inferring):
                with self._changed:
                    if not self._outbox:
                        self.finished = True
                        break
                    item = self._outbox.popleft()
                    self._changed.notify_all()
                yield item
            if self._fault:
                raise self._fault
        finally:
            self.close()

    def close(self) -> None:
        for stop in (self._stop, *list(self._source_stops.values())):
            stop.set()
        deadline = time.monotonic() + _LAST_WAIT
        for thread in self._reader_threads:  # a source may be stuck in a read
            _join(thread, max(0, deadline - time.monotonic()))
        _join(self._inference_thread, None)  # it is never left running inside a library
        self._scheduler.close()

    def _thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:  # the consumer raises it
                self._fault = self._fault or error
                self._stop.set()

        return threading.Thread(target=guarded, name=f"jnn-{name}", daemon=True)

    def _wait_until(self, ready: Callable[[], bool]) -> bool:
        """False if the pipeline stopped first."""
        with self._changed:
            while not self._stop.is_set():
                if ready():
                    return True
                self._changed.wait(_POLL)
        return False

    def _put(self, queue: deque[T], item: T, room: int) -> bool:
        """False if the pipeline stopped before there was room."""
        with self._changed:
            if not self._wait_until(lambda: len(queue) < room):
                return False
            queue.append(item)
            self._changed.notify_all()
            return True

    # A reader's thread.

    def _reader_thread(self, readers: deque[Reader]) -> threading.Thread:
        return self._thread("read", partial(self._read_in_turn, readers))

    def _read_in_turn(self, readers: deque[Reader]) -> None:
        """Several threads may share one queue of readers."""
        with self._changed:
            inbox = self._inboxes.add_lane()
        while not self._stop.is_set():
            with self._changed:
                if not readers:
                    self._active_readers -= 1
                    self._spent_inboxes.append(inbox)
                    self._changed.notify_all()
                    return
                reader = readers.popleft()
            self._read(reader, inbox)

    def _read(self, reader: Reader, inbox: deque[Item]) -> None:
        with closing(self._prepared_items(reader)) as items:
            for item in items:
                if reader.live and isinstance(item, TimedFrame):
                    self._replace_stale(inbox, item)
                elif reader.live and isinstance(item, Skipped) and len(inbox) > 2:
                    continue
                elif not self._put(inbox, item, self._inbox_length(item)):
                    return

    def _inbox_length(self, item: Item) -> int:
        """Large pictures are read less far ahead."""
        if not isinstance(item, TimedFrame):
            return self._read_ahead
        height, width, _ = item.image.shape
        return min(self._read_ahead, max(LEAST_AHEAD, _PIXELS_AHEAD // (height * width)))

    def _prepared_items(self, reader: Reader) -> Generator[Item, None, None]:
        reading = self._reading._replace(stop=self._source_stops[reader.name])
        try:
            start = time.perf_counter()
            for item in reader.read(reading):
                if isinstance(item, TimedFrame):
                    item.arrived = item.arrived or time.monotonic()
                    self._scheduler.prepare(item)
                self.reading_seconds += time.perf_counter() - start
                yield item
                start = time.perf_counter()
        except Exception as error:
            yield reader.failed(error)

    def _replace_stale(self, inbox: deque[Item], frame: TimedFrame) -> None:
        """A live source keeps only its newest frame, but loses none of its sound."""
        with self._changed:
            stale = next((item for item in inbox if isinstance(item, TimedFrame)), None)
            if stale is not None:
                inbox.clear()
                self.dropped[frame.source] += 1
                frame.dropped = stale.dropped + 1
                frame.resumed |= stale.resumed
                if stale.sound and frame.sound is not None:
                    frame.sound = (stale.sound + frame.sound)[-_KEPT_SOUND:]
            inbox.append(frame)
            self._changed.notify_all()

    # The inference thread.

    def _run_inference(self) -> None:
        in_flight: Batch | None = None
        while self._wait_for_work(idle=in_flight is None):
            items = self._take_batch()
            if not items and in_flight is None:
                break
            started = self._scheduler.start(items) if items else None
            if self._overlap:
                to_finish, in_flight = in_flight, started
            else:
                to_finish = started
            if to_finish is not None:
                self._hand_on(self._scheduler.finish(to_finish))
        with self._changed:
            self._inferring = False
            self._changed.notify_all()

    def _wait_for_work(self, idle: bool) -> bool:
        """False if the pipeline stopped first."""

        def has_work() -> bool:
            all_read = not self._active_readers and not self._endless
            return not idle or bool(self._inboxes) or all_read

        # A live frame is taken only when its result has room, or it would go stale in the queue.
        has_room = self._wait_until(lambda: len(self._outbox) < self._work_ahead)
        return has_room and self._wait_until(has_work)

    def _take_batch(self) -> list[Item]:
        with self._changed:
            for inbox in self._spent_inboxes:
                if not inbox:
                    self._inboxes.remove_lane(inbox)
            self._spent_inboxes = [inbox for inbox in self._spent_inboxes if inbox]
            items = self._inboxes.take(self._batch_size, counts=_is_frame)
            self._changed.notify_all()
        return items

    def _hand_on(self, items: Sequence[StreamItem]) -> None:
        for item in items:
            if isinstance(item, Ended):
                self._source_stops.pop(item.source, None)
            self._put(self._outbox, item, room=2 * self._work_ahead)


def _work_queues(readers: Sequence[Reader]) -> list[deque[Reader]]:
    """One for each thread. A camera has its own, clips share a few, and pictures share one."""
    cameras = []
    clips = deque[Reader]()
    pictures = deque[Reader]()
    for reader in readers:
        if reader.still or isinstance(reader, Animation):
            pictures.append(reader)
        elif reader.path:
            clips.append(reader)
        else:
            cameras.append(reader)
    queues = [deque([camera]) for camera in cameras]
    queues += [clips] * min(len(clips), OPEN_FILES)
    if pictures:
        queues.append(pictures)
    return queues


def _is_frame(item: Item) -> bool:
    return isinstance(item, TimedFrame)


def _join(thread: threading.Thread, timeout: float | None) -> None:
    if thread.is_alive() and thread is not threading.current_thread():
        thread.join(timeout)
