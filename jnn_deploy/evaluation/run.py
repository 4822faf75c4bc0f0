"""The whole of jnn-eval: open each engine in turn, and put all through the same test."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jnn_deploy._support.files import check_outputs
from jnn_deploy._support.progress import Progress, Say, unwatched
from jnn_deploy.datasets import read_annotated
from jnn_deploy.datasets.classes import Classes, read_classes
from jnn_deploy.datasets.synthetic.pasting import read_pasted
from jnn_deploy.detector import Detector
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError, require
from jnn_deploy.evaluation import detection, recognition, report, trials
from jnn_deploy.query import QuerySettings
from jnn_deploy.recognizer import Recognizer

_FILES = ("scores.json", "precision-recall.png", "sheet.jpg", "roc.png")


@dataclass(frozen=True)
class Evaluation:
    paths: Sequence[Path] = ()
    images: Path | None = None
    patterns: Path | None = None
    photos: Path | None = None
    variety: float = 1.0
    classes: Sequence[str] = ()
    queries: Path | None = None
    wrong_queries: bool = False
    search: Mapping[str, Any] = field(default_factory=dict)
    by_name: bool = False
    settings: QuerySettings = field(default_factory=QuerySettings)
    identity: Path | None = None  # the recognizer for queries by instance
    ways: int = 5
    episodes: int = 1000
    scenes: int = 200
    seed: int = 0
    out: Path | None = None
    force: bool = False


def compare(
    entrants: Sequence[tuple[Path | None, str]],
    machine: Mapping[str, Any],
    job: Evaluation,
    say: Say = print,
    progress: Progress = unwatched,
) -> tuple[list[str], report.Table, list[str]]:
    """Each entrant is a model and a precision.

    Returns the table's column labels and rows, and why any entrant could not be scored.
    """
    if bool(job.paths) == bool(job.patterns or job.photos):
        raise JnnError("give the test data as --data, or as --patterns with --photos")
    if job.out:
        require("matplotlib", "train", "--out")
        check_outputs([job.out / name for name in _FILES], job.paths, job.force)
    test: _DetectorTest | _RecognizerTest | None = None  # the first model that opens decides
    failures: list[JnnError] = []
    for model, precision in entrants:
        try:
            engine = open_engine(
                model, precision=precision, task=test.task if test else None, **machine
            )
        except JnnError as error:
            failures.append(error)
            continue
        if test is None:
            is_detector = engine.manifest.task == "detector"
            test = _DetectorTest(job, say, progress) if is_detector else _RecognizerTest(job, say)
        label = f"{model or 'shipped'}, {engine.backend.name} {engine.precision}"
        try:
            test.score(engine, label)
        except JnnError as error:
            failures.append(error)
    if test is None or not test.results:
        raise failures[0] if len(failures) == 1 else JnnError("; ".join(map(str, failures)))
    if job.out:
        test.write(job.out)
    return list(test.results), test.table(), [str(failure) for failure in failures]


class _DetectorTest:
    task = "detector"

    def __init__(self, job: Evaluation, say: Say, progress: Progress) -> None:
        self._trial = _trial(job, say)
        self._search = job.search
        self._identity = job.identity
        self._progress = progress
        self.results: dict[str, detection.Scores] = {}

    def score(self, engine: Engine, label: str) -> None:
        with Detector(engine, identity=self._identity) as detector:
            scores = detection.evaluate(
                detector, self._trial, progress=self._progress, **self._search
            )
        self.results[label] = scores

    def table(self) -> report.Table:
        return report.detection_table(self.results)

    def write(self, folder: Path) -> None:
        report.write_detection(self.results, self._trial, folder)


class _RecognizerTest:
    task = "recognizer"

    def __init__(self, job: Evaluation, say: Say) -> None:
        self._episodes = _episodes(job, say)
        self.results: dict[str, report.Recognition] = {}

    def score(self, engine: Engine, label: str) -> None:
        with Recognizer(engine) as recognizer:
            scores = recognition.evaluate(recognizer, self._episodes)
        self.results[label] = scores

    def table(self) -> report.Table:
        return report.recognition_table(self.results)

    def write(self, folder: Path) -> None:
        report.write_recognition(self.results, folder)


def _query_folder(job: Evaluation) -> Path | None:
    """The one that was given, or else one named queries beside the annotation file."""
    if job.queries:
        return job.queries
    beside = job.paths[0].parent / "queries"
    return beside if job.paths[0].is_file() and beside.is_dir() else None


def _trial(job: Evaluation, say: Say) -> trials.Trial:
    if job.paths:
        data = read_annotated(job.paths, job.images)
        _check_classes(job, data.examples())
        folder = _query_folder(job)
        say(f"Queries: {folder or 'a box of each class, whose photo is then not scored for it'}")
        if job.classes:
            data = data.only(job.classes)
        trial = trials.from_annotations(data, folder, job.seed)
    else:
        source, notes = read_pasted(job.patterns, job.photos, variety=job.variety)
        trial = replace(trials.from_pasting(source, job.scenes, seed=job.seed), notes=notes)
    for note in trial.notes:
        say(f"Note: {note}")
    if job.by_name:
        trial = trial.by_name()
    trial = replace(trial, queries=job.settings.applied(trial.queries))
    return trial.with_wrong_queries() if job.wrong_queries else trial


def _episodes(job: Evaluation, say: Say) -> dict[str, list[recognition.Episode]]:
    if not job.paths:
        raise JnnError("a recognizer is scored on classes", "give --data")
    official = recognition.read_runs(job.paths[0])
    if official:
        official_episodes, classes = official
    else:
        official_episodes = []
        classes = read_classes(job.paths, job.images)
    _check_classes(job, classes.samples)
    for note in classes.notes:
        say(f"Note: {note}")
    if job.classes:
        classes = Classes({name: classes.samples[name] for name in job.classes})
    drawn = recognition.draw_episodes(classes, job.ways, job.episodes, job.seed)
    tests = {f"{job.ways}-way": drawn}
    if official_episodes:
        tests["official runs"] = official_episodes
    return tests


def _check_classes(job: Evaluation, known: Collection[str]) -> None:
    for name in job.classes:
        if name not in known:
            raise JnnError(f"the data has no class {name!r}", "check its spelling")
