"""A sweep of many files over a Ray cluster. Only the driver writes, and each result file whole."""

import hashlib
import logging
import os
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from jnn_deploy._support import cache, files
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy._support.telemetry import import_ray
from jnn_deploy.bundle import is_bundle, open_bundle
from jnn_deploy.bundle.named import reference_to
from jnn_deploy.detector import Detector
from jnn_deploy.errors import DeviceError, JnnError, first_line
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.outputs.paths import PathTemplate
from jnn_deploy.outputs.sinks import json_line
from jnn_deploy.query import Query
from jnn_deploy.sources.readers import Reader, Source, Unreadable
from jnn_deploy.sources.timed import Ended, failure

if TYPE_CHECKING:
    from ray import ObjectRef

log = logging.getLogger("jnn_deploy")
_MOST_IN_FLIGHT = 512  # files that are with Ray at one time
_RETRIES = 5  # of a file whose worker died
_POLL_SECONDS = 0.2


class _Model(NamedTuple):
    """It travels with the job, so only the clips need shared storage."""

    files: Mapping[str, bytes]
    entry: str  # the one of those files to open
    reference: str | None  # to the driver's bundle: results must not name a worker's copy

    @classmethod
    def read(cls, model: Path | None) -> "_Model":
        if model is None or is_bundle(model):
            bundle = open_bundle(model)
            paths = bundle.files()
            reference = reference_to(bundle.path)
        else:
            paths = [files.existing_file(model, "a model")]
            reference = None
        contents = {path.name: path.read_bytes() for path in paths}
        return cls(contents, entry=(model or paths[0]).name, reference=reference)

    def write(self, folder: Path) -> Path:
        """Gives the file to open."""
        for name, content in self.files.items():
            files.write_whole(folder / name, content)
        return folder / self.entry


@dataclass(frozen=True)
class _Job:
    """What a worker needs."""

    digest: str  # of all that decides the results
    model: _Model
    recognizer: _Model | None  # the user's own, for queries by instance
    engine: EngineChoice
    queries: Sequence[Query]
    search: Search
    options: StreamOptions


class _Task(NamedTuple):
    """One file to search.

    A hidden receipt beside its result says which job on which input made that result.
    """

    name: str
    source: Path
    result: Path

    def is_done(self, job: _Job) -> bool:
        if not (self.result.is_file() and self._receipt.is_file()):
            return False
        return self._receipt.read_text() == self._receipt_text(job, files.sha256(self.result))

    def write(self, job: _Job, lines: bytes) -> None:
        text = self._receipt_text(job, hashlib.sha256(lines).hexdigest())
        files.write_whole(self._receipt, text.encode())
        files.write_whole(self.result, lines)

    @property
    def _receipt(self) -> Path:
        return self.result.with_name(f".{self.result.name}.job")

    def _receipt_text(self, job: _Job, result_digest: str) -> str:
        status = self.source.stat()
        inputs = (job.digest, self.name, status.st_size, status.st_mtime_ns)
        return f"{hashlib.sha256(repr(inputs).encode()).hexdigest()} {result_digest}"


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
    own_recognizer = _Model.read(recognizer) if recognizer else None
    job = _make_job(_Model.read(model), own_recognizer, engine, queries, search, options)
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


def _run_on(address: str, job: _Job, tasks: Sequence[_Task], progress: Progress) -> list[Ended]:
    ray = import_ray()
    try:
        ray.init(address, log_to_driver=True, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise JnnError(
            f"no Ray cluster at {address} ({first_line(error)})", "check the address"
        ) from error
    try:
        return _run(ray, job, tasks, progress)
    finally:
        ray.shutdown()


def _make_job(
    model: _Model,
    recognizer: _Model | None,
    engine: EngineChoice,
    queries: Sequence[Query],
    search: Search,
    options: StreamOptions,
) -> _Job:
    keywords = as_keywords(search) | as_keywords(options)
    digest = hashlib.sha256(repr((sorted(keywords.items()), engine.precision)).encode())
    for each in filter(None, (model, recognizer)):
        for content in each.files.values():
            digest.update(content)
    for query in queries:
        digest.update(query.digest)
    return _Job(
        digest=digest.hexdigest(),
        model=model,
        recognizer=recognizer,
        engine=engine,
        queries=queries,
        search=search,
        options=options,
    )


def _unfinished(readers: Sequence[Reader], results: Path, job: _Job, force: bool) -> list[_Task]:
    if "{source}" not in str(results):
        results = results / "{source}.jsonl"
    template = PathTemplate(results, (reader.name for reader in readers))
    tasks = []
    for reader in readers:
        if reader.path is None:
            raise JnnError(f"--ray sweeps files, and {reader.name} is none", "run it without --ray")
        task = _Task(reader.name, source=reader.path, result=template.path(reader.name))
        if not task.is_done(job):
            files.check_outputs([task.result], [task.source], force)
            tasks.append(task)
    return tasks


def _run(ray: ModuleType, job: _Job, tasks: Sequence[_Task], progress: Progress) -> list[Ended]:
    """Search each file and write its result. Returns the files that failed."""
    on_gpu = _runs_on_gpu(ray, job.engine.device)
    search_remotely = ray.remote(
        num_cpus=job.engine.threads or 1,
        num_gpus=1 if on_gpu else 0,
        max_retries=_RETRIES,
        # CUDA reads once which GPU a process may see, so a worker cannot be given another later.
        max_calls=1 if on_gpu else 0,
    )(_search)
    shared_job = [ray.put(job)]
    waiting = deque(tasks)
    running: dict[ObjectRef, _Task] = {}
    failed = []
    while waiting or running:
        while waiting and len(running) < _MOST_IN_FLIGHT:
            task = waiting.popleft()
            path = os.path.abspath(task.source)
            running[search_remotely.remote(job.digest, shared_job, path, task.name)] = task
        finished, _ = ray.wait(list(running), timeout=_POLL_SECONDS)
        for answer in finished:
            task = running.pop(answer)
            outcome = _outcome(ray, answer, task)
            try:
                if isinstance(outcome, JnnError):
                    raise outcome
                task.write(job, outcome)
            except JnnError as error:
                log.warning("%s", error)
                failed.append(Ended(task.name, error=error))
            progress(len(tasks) - len(waiting) - len(running), len(tasks))
    return failed


def _runs_on_gpu(ray: ModuleType, device: str) -> bool:
    if device == "auto":
        return ray.cluster_resources().get("GPU", 0) > 0
    return device.startswith("cuda")


def _outcome(ray: ModuleType, answer: "ObjectRef", task: _Task) -> bytes | JnnError:
    """A finished task's JSON lines, or why it has none."""
    try:
        return ray.get(answer)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, _Unusable):
            raise JnnError(f"a worker cannot run the model: {cause}") from error
        return JnnError(f"{task.name} failed on a worker: {first_line(cause)}")


class _Unusable(Exception):
    """Every file would fail the same way."""


# On a worker: its open detector, by the job's digest. It holds one at most.
_open_jobs: dict[str, tuple[Detector, _Job]] = {}


def _search(digest: str, shared_job: "list[ObjectRef]", path: str, name: str) -> bytes | JnnError:
    """On a worker. The job comes in a list so that Ray fetches it only when it is asked to."""
    if digest not in _open_jobs:
        _open_jobs.clear()
        try:
            job = import_ray().get(shared_job[0])
            _open_jobs[digest] = (_open_detector(job), job)
        except JnnError as error:
            raise _Unusable(str(error)) from error
    detector, job = _open_jobs[digest]
    try:
        results = detector.stream(
            Source(path, name), job.queries, **as_keywords(job.search), **as_keywords(job.options)
        )
        model = job.model.reference
        recognizer = job.recognizer.reference if job.recognizer else None
        lines = [json_line(replace(result, model=model, identity=recognizer)) for result in results]
    except DeviceError as error:
        raise _Unusable(str(error)) from error
    except JnnError as error:
        return JnnError(str(error))
    return "".join(lines).encode()


def _open_detector(job: _Job) -> Detector:
    folder = cache.path_for("cluster", job.digest)
    model = job.model.write(folder)
    recognizer = job.recognizer.write(folder / "recognizer") if job.recognizer else None
    engine = job.engine._replace(threads=job.engine.threads or 1)
    if engine.device.startswith("cuda"):
        engine = engine._replace(device="cuda")  # Ray shows a worker only its own GPU
    return Detector(model, identity=recognizer, **engine._asdict())
