"""jnn-detect --index."""

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from PIL import Image

from jnn_deploy._support.names import on_disk
from jnn_deploy._support.progress import lasting_progress
from jnn_deploy.cli import common
from jnn_deploy.cli.misses import Misses
from jnn_deploy.cli.option_flags import SearchFlags
from jnn_deploy.cli.outputs import Outputs
from jnn_deploy.detector import Detector
from jnn_deploy.index.archive import Index
from jnn_deploy.index.catalogue import FILE_NAME
from jnn_deploy.options.model import as_keywords
from jnn_deploy.outputs.feeding import Feeder
from jnn_deploy.outputs.sinks import Printed, drawn, match_name
from jnn_deploy.query import Query
from jnn_deploy.search.result import Result
from jnn_deploy.sources.readers import Reader


def search_index(
    folder: Path,
    detector: Detector,
    queries: Sequence[Query],
    flags: SearchFlags,
    top: int | None,
    outputs: Outputs,
    inputs: Sequence[Path],
) -> bool:
    """Write the matches to the outputs. Returns whether any passed its threshold."""
    index = Index(folder)
    signals: list[int] = []
    stop = threading.Event()

    def on_signal(number: int) -> None:  # what has been found by then is still written
        signals.append(number)
        stop.set()

    with common.on_signals(on_signal), lasting_progress("pictures", common.say) as progress:
        results = index.search(
            detector,
            queries,
            top=top,
            passing_only=bool(flags.conf_by_query),
            progress=progress,
            stop=stop,
            **as_keywords(flags.options),
        )
    passing = [result for result in results if not result.below_threshold]
    originals = index.paths() if outputs.force else []  # without it, no file is replaced
    _write(results, outputs, [*inputs, folder / FILE_NAME, *originals])
    weak = len(results) - len(passing)
    common.say(
        f"Matches among {len(index):,} pictures: {len(passing):,}"
        + (f", and {weak:,} more under the threshold." if weak else ".")
    )

    misses = Misses(results.search, has_results=True)
    for result in [*results.nearest, *passing]:
        misses.write(result)
    misses.tell()
    if signals:
        sys.exit(common.KILLED_BY_SIGNAL + signals[0])
    return bool(passing)


def _write(results: Sequence[Result], outputs: Outputs, inputs: Sequence[Path]) -> None:
    readers = [
        Reader(match_name(result), path=on_disk(Path(result.source)), still=True)
        for result in results
    ]
    outputs.check(readers, inputs, model=None)
    if not results:
        outputs.write_no_results()
    sinks = outputs.photo_sinks(readers, _drawn_once)
    if not outputs.jsonl:
        sinks.append(Printed(as_json=False))
    with ExitStack() as stack:
        feeder = Feeder([stack.enter_context(sink) for sink in sinks], len(readers))
        for result in results:
            feeder.take(result)
    if feeder.error:
        raise feeder.error


def _drawn_once(result: Result) -> Image.Image:
    """From a copy, since a result keeps its pixels, and there may be thousands of results."""
    found = result.detections
    if result.below_threshold:
        found = replace(found, names=[f"{name} (under the threshold)" for name in found.names])
    return drawn(replace(result, detections=found))
