"""The whole of jnn-eval: open each engine in turn, and put all through the same test."""

from collections.abc import Mapping, Sequence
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
    results: dict[str, Any] = {}
    task = None
    test: Any = None
    failures: list[JnnError] = []
    for model, precision in entrants:
        try:
            engine = open_engine(model, precision=precision, task=task, **machine)
        except JnnError as error:
            failures.append(error)
            continue
        task = engine.manifest.task
        test = test or (_trial if task == "detector" else _episodes)(job, say)
        label = f"{model or 'shipped'}, {engine.backend.name} {engine.precision}"
        try:
            results[label] = _score(engine, test, job, progress)
        except JnnError as error:
            failures.append(error)
    if not results:
        raise failures[0] if len(failures) == 1 else JnnError("; ".join(map(str, failures)))
    if task == "detector":
        if job.out:
            report.write_detection(results, test, job.out)
        return list(results), report.detection_table(results), list(map(str, failures))
    if job.out:
        report.write_recognition(results, job.out)
    return list(results), report.recognition_table(results), list(map(str, failures))


def _score(engine: Engine, test: Any, job: Evaluation, progress: Progress) -> Any:
    if engine.manifest.task == "detector":
        with Detector(engine) as detector:
            return detection.evaluate(detector, test, progress=progress, **job.search)
    with Recognizer(engine) as recognizer:
        return recognition.evaluate(recognizer, test)


def _trial(job: Evaluation, say: Say) -> Any:
    if job.paths:
        data = read_annotated(job.paths, job.images)
        _check_classes(job, data.examples())
        beside = job.paths[0].parent / "queries" if job.paths[0].is_file() else None
        folder = job.queries or (beside if beside and beside.is_dir() else None)
        say(f"Queries: {folder or 'a box of each class, whose photo is then not scored for it'}")
        trial = trials.from_annotations(
            data.only(job.classes) if job.classes else data, folder, job.seed
        )
    else:
        source, notes = read_pasted(job.patterns, job.photos, variety=job.variety)
        trial = replace(trials.from_pasting(source, job.scenes, seed=job.seed), notes=notes)
    for note in trial.notes:
        say(f"Note: {note}")
    trial = trial.by_name() if job.by_name else trial
    trial = replace(trial, queries=job.settings.applied(trial.queries))
    return trial.with_wrong_queries() if job.wrong_queries else trial


def _episodes(job: Evaluation, say: Say) -> Any:
    if not job.paths:
        raise JnnError("a recognizer is scored on classes", "give --data")
    runs = recognition.read_runs(job.paths[0])
    classes = runs[1] if runs else read_classes(job.paths, job.images)
    _check_classes(job, classes.samples)
    for note in classes.notes:
        say(f"Note: {note}")
    if job.classes:
        classes = Classes({name: classes.samples[name] for name in job.classes})
    drawn = recognition.draw_episodes(classes, job.ways, job.episodes, job.seed)
    return {f"{job.ways}-way": drawn, **({"official runs": runs[0]} if runs else {})}


def _check_classes(job: Evaluation, known: Mapping[str, Any]) -> None:
    for name in job.classes:
        if name not in known:
            raise JnnError(f"the data has no class {name!r}", "check its spelling")
