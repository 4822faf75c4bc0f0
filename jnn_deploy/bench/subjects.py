"""What is timed: an engine as a user calls it, its network alone, and the eager model's calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from PIL import Image

from jnn_deploy.bench import agreement
from jnn_deploy.bench.baseline import Baseline, Output
from jnn_deploy.bench.ladder import threads_of
from jnn_deploy.detections import Detections
from jnn_deploy.detector import Detector
from jnn_deploy.engines.contract import Engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.gallery import Gallery
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.query import Piece
from jnn_deploy.recognizer import Recognizer
from jnn_deploy.search.model import OpenModel

if TYPE_CHECKING:
    from jnn_deploy.models.base import Model

Answer = TypeVar("Answer")  # for one frame: a detector's boxes, or a recognizer's scores


class Subject(ABC, Generic[Answer]):
    """An engine with its workload. Calls are numbered, and take the batches in turn."""

    def __init__(
        self,
        runner: OpenModel,
        batches: Sequence[list[Pixels]],
        examples: Sequence[Image.Image],
    ) -> None:
        self.engine = runner.engine
        self.batches = batches
        self.examples = examples
        self.queries = [Piece(str(n), (picture,)) for n, picture in enumerate(examples)]
        self._bound = self.engine.bind([runner.encoded(query) for query in self.queries])
        frame_input = self.engine.manifest.frame_input
        self.prepared = np.stack([prepare(frame, frame_input, "bgr") for frame in batches[0]])

    @abstractmethod
    def call(self, number: int) -> list[Answer]:
        """From frames to answers, as a user would call it."""

    @abstractmethod
    def eager_call(self, eager: Baseline[Output], number: int) -> list[Answer]:
        """The same job, done by the eager model."""

    @abstractmethod
    def agreement(self, ours: Sequence[Answer], eager: Sequence[Answer]) -> dict[str, float]: ...

    def in_eager_torch(self, model: "Model") -> "Subject[Answer]":
        """For a model of several passes: its networks as trained, and the rest on the host."""
        from jnn_deploy.engines.torch import Torch

        threads = threads_of(self.engine)
        backend = Torch(model, "fp32", threads, split=False, device=self.engine.device)
        return self._on(CpuEngine(backend))

    @abstractmethod
    def _on(self, engine: Engine) -> "Subject[Answer]":
        """The same workload on another engine."""

    def frames(self, number: int) -> list[Pixels]:
        return self.batches[number % len(self.batches)]

    def network(self, number: int) -> None:
        """The network alone, on the first batch, which is prepared already."""
        most = self.engine.max_batch
        for start in range(0, len(self.prepared), most):
            self.forward(self.prepared[start : start + most])

    def forward(self, prepared: Pixels) -> None:
        self.engine.forward(prepared, self._bound)

    def answers_of(self, call: Callable[[int], list[Answer]]) -> list[Answer]:
        """For every frame of the workload."""
        return [answer for number in range(len(self.batches)) for answer in call(number)]


class DetectorSubject(Subject[Detections]):
    def __init__(
        self,
        engine: Engine,
        batches: Sequence[list[Pixels]],
        examples: Sequence[Image.Image],
        conf: float | None,
    ) -> None:
        self.detector = Detector(engine)
        self.conf = engine.manifest.conf if conf is None else conf
        super().__init__(self.detector, batches, examples)

    def call(self, number: int) -> list[Detections]:
        frames = self.frames(number)
        return self.detector.detect_batch(frames, self.queries, self.conf, exclusive=False)

    def eager_call(self, eager: Baseline[Output], number: int) -> list[Detections]:
        frames = self.frames(number)
        output = eager.network(eager.prepare(frames))
        found = eager.boxes(output, frames, self.conf, self.engine.manifest.iou)
        names = [query.name for query in self.queries]
        return [Detections.from_rows(rows, names) for rows in found]

    def agreement(
        self, ours: Sequence[Detections], eager: Sequence[Detections]
    ) -> dict[str, float]:
        return agreement.of_boxes(ours, eager)

    def _on(self, engine: Engine) -> "DetectorSubject":
        return DetectorSubject(engine, self.batches, self.examples, self.conf)


class RecognizerSubject(Subject[Floats]):
    def __init__(
        self, engine: Engine, batches: Sequence[list[Pixels]], examples: Sequence[Image.Image]
    ) -> None:
        self._recognizer = Recognizer(engine)
        plain = OpenModel("recognizer", engine, **EngineChoice()._asdict())
        super().__init__(plain, batches, examples)
        self._gallery = Gallery(self.queries)

    def call(self, number: int) -> list[Floats]:
        frames = self.frames(number)
        if not self._recognizer.method.objects:
            return [self._recognizer.score(frame, self._gallery) for frame in frames]
        # `score` would run it on several windows, and the finder too. The eager model runs once.
        spec = self.engine.manifest.frame_input
        prepared = (prepare(frame, spec, "bgr")[None] for frame in frames)
        return [self.engine.forward(each, self._bound)[0] for each in prepared]

    def eager_call(self, eager: Baseline[Output], number: int) -> list[Floats]:
        output = eager.network(eager.prepare(self.frames(number)))
        return list(eager.scores(output))

    def agreement(self, ours: Sequence[Floats], eager: Sequence[Floats]) -> dict[str, float]:
        return agreement.of_scores(ours, eager)

    def _on(self, engine: Engine) -> "RecognizerSubject":
        return RecognizerSubject(engine, self.batches, self.examples)
