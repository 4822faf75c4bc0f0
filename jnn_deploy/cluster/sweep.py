"""jnn-detect --ray: a result file for each source, each written whole."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from jnn_deploy._support import files
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.cluster.workers import Job, Model, digest_of, spread
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.outputs.paths import PathTemplate
from jnn_deploy.outputs.sinks import json_line
from jnn_deploy.query import Query
from jnn_deploy.sources.readers import Reader, Source, Unreadable
from jnn_deploy.sources.timed import Ended, failure

log = logging.getLogger("jnn_deploy")


class _Task(NamedTuple):
    """One file to search.

    A hidden receipt beside its result says which job on which input made that result.
    """

    name: str
    path: str
    result: Path

    def is_done(self, job: Job) -> bool:
        if not (self.result.is_file() and self._receipt.is_file()):
            return False
        return self._receipt.read_text() == self._receipt_text(job, files.sha256(self.result))

    def write(self, job: Job, lines: bytes) -> None:
        text = self._receipt_text(job, hashlib.sha256(lines).hexdigest())
        files.write_whole(self._receipt, text.encode())
        files.write_whole(self.result, lines)

    @property
    def _receipt(self) -> Path:
        return self.result.with_name(f".{self.result.name}.job")

    def _receipt_text(self, job: Job, result_digest: str) -> str:
        status = os.stat(self.path)
        inputs = (job.digest, self.name, status.st_size, status.st_mtime_ns)
        return f"{hashlib.sha256(repr(inputs).encode()).hexdigest()} {result_digest}"


@dataclass(frozen=True)
class _Search:
    """A worker's part. It gives a file's JSON lines."""

    queries: Sequence[Query]
    keywords: dict[str, Any]
    model: str | None  # how results name the driver's bundles
    recognizer: str | None

    def __call__(self, detector: Detector, task: _Task) -> bytes:
        results = detector.stream(Source(task.path, task.name), self.queries, **self.keywords)
        named = (replace(each, model=self.model, identity=self.recognizer) for each in results)
        return "".join(map(json_line, named)).encode()


def sweep(
    address: str,
    readers: Sequence[Reader],
    queries: Sequence[Query],
    *,
    results: Path,
    model: Path | None,
    recognizer: Path | None = None,
    engine: EngineChoice,
    search: Search,
    options: StreamOptions,
    force: bool = False,
    progress: Progress = unwatched,
) -> None:
    """`results` is a folder, or a path with {source} in it. Finished files are skipped."""
    keywords = as_keywords(search) | as_keywords(options)
    job = _make_job(model, recognizer, engine, queries, keywords)
    failed = [
        Ended(each.name, error=each.error) for each in readers if isinstance(each, Unreadable)
    ]
    for ended in failed:
        log.warning("%s", ended.error)
    readable = [reader for reader in readers if not isinstance(reader, Unreadable)]
    tasks = _unfinished(readable, results, job, force)
    log.info("%d of %d files are done already.", len(readable) - len(tasks), len(readers))
    if tasks:
        failed += _run_on(address, job, tasks, progress)
    if failed:
        raise failure(failed, len(readers))


def _make_job(
    model_path: Path | None,
    recognizer_path: Path | None,
    engine: EngineChoice,
    queries: Sequence[Query],
    keywords: dict[str, Any],
) -> Job[_Task, bytes]:
    model = Model.read(model_path)
    recognizer = Model.read(recognizer_path) if recognizer_path else None
    settings = (sorted(keywords.items()), engine.precision)
    return Job(
        digest=digest_of(settings, [model, recognizer], (query.digest for query in queries)),
        model=model,
        recognizer=recognizer,
        engine=engine,
        work=_Search(
            queries, keywords, model.reference, recognizer.reference if recognizer else None
        ),
    )


def _unfinished(readers: Sequence[Reader], results: Path, job: Job, force: bool) -> list[_Task]:
    if "{source}" not in str(results):
        results = results / "{source}.jsonl"
    template = PathTemplate(results, (reader.name for reader in readers))
    tasks = []
    for reader in readers:
        if reader.path is None:
            raise JnnError(f"--ray sweeps files, and {reader.name} is none", "run it without --ray")
        task = _Task(
            reader.name, path=os.path.abspath(reader.path), result=template.path(reader.name)
        )
        if not task.is_done(job):
            files.check_outputs([task.result], [reader.path], force)
            tasks.append(task)
    return tasks


def _run_on(
    address: str, job: Job[_Task, bytes], tasks: Sequence[_Task], progress: Progress
) -> list[Ended]:
    """Search each file and write its result. Returns the files that failed."""
    failed = []
    with closing(spread(address, job, tasks)) as outcomes:
        for done, (task, outcome) in enumerate(outcomes, 1):
            try:
                if isinstance(outcome, JnnError):
                    raise outcome
                task.write(job, outcome)
            except JnnError as error:
                log.warning("%s", error)
                failed.append(Ended(task.name, error=error))
            progress(done, len(tasks))
    return failed
