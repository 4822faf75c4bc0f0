"""JSON lines, of any released format, read into footage."""

import codecs
import json
import math
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jnn_deploy._support.files import existing_file, is_pipe
from jnn_deploy._support.names import encodable, on_disk
from jnn_deploy.errors import JnnError, first_line
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.recorder import Recorder, timestamp
from jnn_deploy.report.records import FrameRecord
from jnn_deploy.report.sorting import Sorter

MAX_LINE_BYTES = 64 << 20
_KIND = "results written by jnn-detect --jsonl"
_DECODER = msgspec.json.Decoder(FrameRecord)


@dataclass(frozen=True)
class Results:
    names: list[str]  # of the queries
    footage: list[Footage]
    thresholds: list[float]  # for each query, the one that the run used
    stated: list[bool]  # if not, that is a guess: the query's lowest score, rounded down
    floors: list[float]  # the same, but lower if --top gave matches under the threshold
    model: str | None = None  # the bundle that made them, if it was not the shipped one
    identity: str | None = None  # the recognizer that judged them, if it was the user's own
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # each query's, by name
    warnings: list[str] = field(default_factory=list)
    unread: int = 0  # how many of several files could not be read to their ends


class _CutShort(Exception):
    """A file ends in the middle of a line, as after a crash."""


def read_results(paths: Sequence[Path]) -> Results:
    """Of several files, a bad one is read as far as it can be."""
    sorter = Sorter()
    model = None
    identity = None
    options: dict[str, dict[str, Any]] = {}
    warnings: list[str] = []
    has_weak_matches = False
    errors = []
    for path in _oldest_first(paths):
        sorter.begin_file()
        try:
            for record in _records(path):
                model = record.model or model
                identity = record.identity or identity
                options |= record.options
                warnings += record.warnings
                has_weak_matches |= record.below_threshold
                sorter.add(record)
        except _CutShort:
            warnings.append(f"The last line of {path} is cut short, and was left out")
        except JnnError as error:
            if len(paths) == 1:
                raise
            errors.append(error)
            warnings.append(f"{error.cause}, so it is left out from there on")
    if not sorter.recorders:
        raise errors[0] if errors else JnnError(f"{paths[0]} holds no results", f"give {_KIND}")

    names = list(sorter.names)
    footage = [recorder.footage() for recorder in sorter.recorders]
    _refuse_repeats(footage, names)
    stated = _stated_thresholds(sorter.recorders)
    lowest = _lowest_scores(footage, len(names))
    thresholds = [stated.get(name, guess) for name, guess in zip(names, lowest, strict=True)]
    return Results(
        names=names,
        footage=footage,
        thresholds=thresholds,
        stated=[name in stated for name in names],
        floors=list(map(min, thresholds, lowest)) if has_weak_matches else thresholds,
        model=model and str(on_disk(Path(model))),
        identity=identity and str(on_disk(Path(identity))),
        options=options,
        warnings=warnings + sorter.warnings,
        unread=len(errors),
    )


def _oldest_first(paths: Sequence[Path]) -> Sequence[Path]:
    """If all are cameras' results, by their first lines. Otherwise as they were given."""
    if any(is_pipe(path) for path in paths):  # it can be read only once
        return paths
    starts = {}
    for path in paths:
        with suppress(JnnError, StopIteration), closing(_records(path)) as records:
            utc = next(records).utc
            if utc is None:
                return paths
            starts[path] = timestamp(utc)
    return sorted(paths, key=lambda path: starts.get(path, math.inf))


def _decode(line: bytes) -> FrameRecord:
    try:
        return _DECODER.decode(line)
    except msgspec.DecodeError:
        if rb"\udc" not in line:
            raise
    # Up to format 3, a name's bytes that are not UTF-8 were written as lone surrogates.
    return _DECODER.decode(encodable(json.dumps(json.loads(line), ensure_ascii=False)))


def _records(path: Path) -> Generator[FrameRecord, None, None]:
    if not is_pipe(path):
        existing_file(path, _KIND)
    with path.open("rb") as stream:
        lines = iter(partial(stream.readline, MAX_LINE_BYTES), b"")
        for number, line in enumerate(lines, 1):
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise JnnError(f"{path} is UTF-16 text", "save it as UTF-8, or use --jsonl FILE")
            text = line.removeprefix(codecs.BOM_UTF8)
            if text.isspace():
                continue
            try:
                yield _decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                ends_the_file = not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES
                if ends_the_file and number > 1:
                    raise _CutShort from error
                raise JnnError(
                    f"line {number} of {path} is no result ({first_line(error)})",
                    f"give {_KIND}, as UTF-8",
                ) from error


def _stated_thresholds(recorders: Sequence[Recorder]) -> dict[str, float]:
    """By query, the highest that any part of the results was made with."""
    stated: dict[str, float] = {}
    for recorder in recorders:
        for thresholds in recorder.thresholds():
            for name, conf in thresholds.items():
                if conf is not None:
                    stated[name] = max(conf, stated.get(name, 0))
    return stated


def _lowest_scores(footage: Sequence[Footage], queries: int) -> list[float]:
    """For each query, rounded down to two decimals."""
    lowest = np.ones(queries)
    for each in footage:
        np.minimum.at(lowest, each.boxes.query, each.boxes.confidence)
    return [math.floor(100 * score) / 100 for score in lowest]


def _repeats_frames(footage: Footage) -> bool:
    """A camera's clock may go back, but no two of its frames share their number and their time."""
    if footage.clock is None or not (np.diff(footage.clock.utc) <= 0).any():
        return False
    frames = np.column_stack([footage.index, footage.clock.utc])
    return len(np.unique(frames, axis=0)) < len(frames)


def _refuse_repeats(footage: Sequence[Footage], names: Sequence[str]) -> None:
    """Two runs may cover one source only if they searched for different queries."""
    seen: set[tuple[str, int]] = set()
    for each in footage:
        if _repeats_frames(each):
            raise JnnError(f"some results of {each.source} are given twice", "give each file once")
        for query in {*each.sought, *np.unique(each.boxes.query).tolist()}:
            if (each.label, query) in seen:
                raise JnnError(
                    f"{each.source} is in the results twice for {names[query]!r}",
                    "give one run of it, or name each source as NAME=PATH in jnn-detect",
                )
            seen.add((each.label, query))
