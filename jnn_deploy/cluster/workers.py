"""Tasks on a Ray cluster, each done with a detector that its worker keeps open."""

import hashlib
import logging
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from jnn_deploy._support import cache, files
from jnn_deploy._support.telemetry import import_ray
from jnn_deploy.bundle import is_bundle, open_bundle
from jnn_deploy.bundle.named import reference_to
from jnn_deploy.detector import Detector
from jnn_deploy.errors import DeviceError, JnnError, first_line
from jnn_deploy.options.engine import EngineChoice

if TYPE_CHECKING:
    from ray import ObjectRef

_MOST_IN_FLIGHT = 512  # tasks that are with Ray at one time
_RETRIES = 5  # of a task whose worker died
_POLL_SECONDS = 0.2


class FileTask(Protocol):
    @property
    def path(self) -> str:
        """Absolute, and the same on every worker."""


Task = TypeVar("Task", bound=FileTask)
Outcome = TypeVar("Outcome")


class Unusable(Exception):
    """On a worker: every task would fail the same way."""


class Model(NamedTuple):
    """It travels with the job, so only the clips need shared storage."""

    files: Mapping[str, bytes]
    entry: str  # the one of those files to open
    reference: str | None  # to the driver's bundle: results must not name a worker's copy

    @classmethod
    def read(cls, model: Path | None) -> "Model":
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
class Job(Generic[Task, Outcome]):
    """What a worker needs."""

    digest: str  # of all that decides the outcomes
    model: Model
    recognizer: Model | None  # the user's own, for queries by instance
    engine: EngineChoice
    work: Callable[[Detector, Task], Outcome]


def digest_of(settings: object, models: Iterable[Model | None], more: Iterable[bytes] = ()) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for model in filter(None, models):
        for content in model.files.values():
            digest.update(content)
    for content in more:
        digest.update(content)
    return digest.hexdigest()


def spread(
    address: str, job: Job[Task, Outcome], tasks: Iterable[Task]
) -> Generator[tuple[Task, Outcome | JnnError], None, None]:
    """Each task as it finishes, with its outcome or the reason why it has none."""
    ray = import_ray()
    try:
        ray.init(address, log_to_driver=True, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise JnnError(
            f"no Ray cluster at {address} ({first_line(error)})", "check the address"
        ) from error
    try:
        work_remotely = _remote_function(ray, job.engine)
        shared_job = [ray.put(job)]
        waiting = iter(tasks)
        running: dict[ObjectRef, Task] = {}
        while True:
            for task in islice(waiting, _MOST_IN_FLIGHT - len(running)):
                running[work_remotely.remote(job.digest, shared_job, task)] = task
            if not running:
                return
            finished, _ = ray.wait(list(running), timeout=_POLL_SECONDS)
            for answer in finished:
                task = running.pop(answer)
                yield task, _outcome(ray, answer, task)
    finally:
        ray.shutdown()


def _remote_function(ray: ModuleType, engine: EngineChoice) -> Any:
    on_gpu = engine.device.startswith("cuda")
    if engine.device == "auto":
        on_gpu = ray.cluster_resources().get("GPU", 0) > 0
    return ray.remote(
        num_cpus=engine.threads or 1,
        num_gpus=1 if on_gpu else 0,
        max_retries=_RETRIES,
        # CUDA reads once which GPU a process may see, so a worker cannot be given another later.
        max_calls=1 if on_gpu else 0,
    )(_work)


def _outcome(ray: ModuleType, answer: "ObjectRef", task: FileTask) -> Any:
    try:
        return ray.get(answer)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, Unusable):
            raise JnnError(f"a worker cannot run the model: {cause}") from error
        return JnnError(f"{task.path} failed on a worker: {first_line(cause)}")


# On a worker: its open detector, by the job's digest. It holds one at most.
_open_jobs: dict[str, tuple[Detector, Job]] = {}


def _work(digest: str, shared_job: "list[ObjectRef]", task: FileTask) -> object:
    """On a worker. The job comes in a list so that Ray fetches it only when it is asked to."""
    if digest not in _open_jobs:
        _open_jobs.clear()
        try:
            job = import_ray().get(shared_job[0])
            _open_jobs[digest] = (_open_detector(job), job)
        except JnnError as error:
            raise Unusable(str(error)) from error
    detector, job = _open_jobs[digest]
    try:
        return job.work(detector, task)
    except DeviceError as error:
        raise Unusable(str(error)) from error
    except JnnError as error:
        return JnnError(str(error))


def _open_detector(job: Job) -> Detector:
    folder = cache.path_for("cluster", job.digest)
    model = job.model.write(folder)
    recognizer = job.recognizer.write(folder / "recognizer") if job.recognizer else None
    engine = job.engine._replace(threads=job.engine.threads or 1)
    if engine.device.startswith("cuda"):
        engine = engine._replace(device="cuda")  # Ray shows a worker only its own GPU
    return Detector(model, identity=recognizer, **engine._asdict())
