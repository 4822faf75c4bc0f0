"""jnn-index --ray: workers embed the files, and the driver stores what they send."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from jnn_deploy.cluster.workers import Job, Model, Unusable, digest_of, spread
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.index.catalogue import Header
from jnn_deploy.index.embedding import Embedder, Finished, Progressed, Task
from jnn_deploy.methods.regions.examples import model_key
from jnn_deploy.options.engine import EngineChoice


@dataclass(frozen=True)
class ClusterEmbedder:
    """As `Embedder`, but a file's frames come all at once, and files in any order."""

    address: str
    model: Path | None
    engine: EngineChoice
    header: Header

    def __call__(self, tasks: Iterable[Task]) -> Generator[Progressed, None, None]:
        model = Model.read(self.model)
        digest = digest_of((self.header, self.engine), [model])
        job = Job(digest, model, recognizer=None, engine=self.engine, work=_Embed(self.header))
        with closing(spread(self.address, job, tasks)) as outcomes:
            for task, outcome in outcomes:
                yield from [Finished(task, outcome)] if isinstance(outcome, JnnError) else outcome


class _Embed:
    """A worker's part."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._embedder: Embedder | None = None

    def __call__(self, detector: Detector, task: Task) -> list[Progressed]:
        self._embedder = self._embedder or self._open(detector)
        return list(self._embedder([task]))

    def _open(self, detector: Detector) -> Embedder:
        try:
            engine = detector.model_for("kind").engine
            if model_key(engine) != self._header.model:
                raise JnnError("its kinds model is not the driver's", "give --engine kinds")
            return Embedder(engine, self._header.options)
        except JnnError as error:
            raise Unusable(str(error)) from error
