"""An iterator that is run one item ahead of its consumer."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterator[T], stop: threading.Event | None = None) -> Generator[T, None, None]:
    """No item may be None. Closing this sets `stop`, and waits for the item that is being made."""
    with ThreadPoolExecutor(1, "jnn-ahead") as thread:
        try:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item
        finally:
            if stop:
                stop.set()
