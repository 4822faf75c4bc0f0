"""The whole of jnn-train: read the data, name its problems, train, and plot the losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from jnn_deploy._support import plots
from jnn_deploy._support.files import check_folder
from jnn_deploy._support.progress import Progress, Say, unwatched
from jnn_deploy.bundle import SHIPPED_WEIGHTS
from jnn_deploy.datasets import read_annotated
from jnn_deploy.datasets.annotated import AnnotatedPairs
from jnn_deploy.datasets.classes import read_classes
from jnn_deploy.datasets.synthetic.crowds import Crowds
from jnn_deploy.datasets.synthetic.pasting import read_pasted
from jnn_deploy.errors import JnnError
from jnn_deploy.models import FAMILIES
from jnn_deploy.models.base import Model
from jnn_deploy.models.checkpoint import build_model, load_model
from jnn_deploy.training import tuning
from jnn_deploy.training.finder_loss import FinderLoss
from jnn_deploy.training.loop import History, Schedule, Trainer, joined
from jnn_deploy.training.objective import Method, Objective
from jnn_deploy.training.pair_loss import AlexNetPairLoss, PairLoss
from jnn_deploy.training.paper_loss import PaperLoss
from jnn_deploy.training.ranking_loss import RankingLoss

_SCORED = 48  # scenes on which a fine-tuning is scored
OBJECTIVES: dict[str, type[Objective]] = {
    "finder": FinderLoss,
    "correlation": RankingLoss,
    "darknet": PaperLoss,
    "alexnet-jnn": AlexNetPairLoss,
    "alexnet-siamese": AlexNetPairLoss,
    "koch": PairLoss,
    "koch-bn": PairLoss,
    "vgg": PairLoss,
}


@dataclass(frozen=True)
class Data:
    """Labelled `paths`, or `patterns` or a user's `queries` to paste on `photos`."""

    paths: Sequence[Path] = ()
    images: Path | None = None
    patterns: Path | None = None
    photos: Path | None = None
    hold_out: Sequence[str] = ()
    positives: float = 0.5
    variety: float = 1.0
    queries: Path | None = None


@dataclass(frozen=True)
class Training:
    """What is left as None takes the family's default."""

    out: Path
    family: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: Path | None = None
    resume: bool = False
    method: Method = field(default_factory=Method)
    epochs: int | None = None
    steps: int = 200
    batch: int | None = None
    lr: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    workers: int = 1
    threads: int | None = None
    objective: type[Objective] | None = None


def train(
    job: Training,
    data: Data | tuple[Any, Any],
    say: Say = print,
    progress: Progress = unwatched,
) -> Path:
    """Returns the best checkpoint. `data` may be the training and validation sources themselves."""
    last = job.out / "last.pt"
    check_folder(job.out)
    if not job.resume and any((job.out / name).exists() for name in ("last.pt", "best.pt")):
        raise JnnError(f"{job.out} holds an earlier run", "add --resume, or choose another --out")
    if job.threads:
        torch.set_num_threads(job.threads)
    torch.manual_seed(job.seed)
    _check_trainable(job.family)
    model = _model(job, last if last.exists() else job.init)
    _check_trainable(model.family)
    objective = (job.objective or OBJECTIVES[model.family])(model, job.method)
    usual = (job.init and objective.tuning_defaults) or objective.defaults
    epochs, batch, lr = job.epochs or usual.epochs, job.batch or usual.batch, job.lr or usual.lr
    schedule = Schedule(epochs, job.steps, batch, lr, job.seed, min(16, job.steps))
    with joined(job.device, job.precision, job.workers) as machine:
        tell = say if machine.rank == 0 else lambda line: None
        source, validation = (
            _sources(model, data, job.seed, tell) if isinstance(data, Data) else data
        )
        tunes = job.init is not None and isinstance(data, Data) and machine.rank == 0
        size = min(_SCORED, 4 * job.steps)
        if tunes:
            before = tuning.score(_model(job, job.init), validation, size)
            say(f"Before: {before.measure} {before.value:.1f} on the validation data")
        trainer = Trainer(objective, schedule, machine, job.out)
        if last.exists():
            trainer.resume()
        elif job.init is None:
            trainer.start_fresh(source)
        tell(
            f"Training {model.family} on {machine.processes} x {machine.device} in "
            f"{str(machine.precision).removeprefix('torch.')}: epochs {len(trainer.history) + 1} "
            f"to {epochs}, of {job.steps} steps of {batch}, at rate {lr}"
        )
        for row in trainer.epochs(source, validation, progress):
            tell(", ".join(f"{name} {value:.4g}" for name, value in row.items()))
            if machine.rank == 0:
                _plot(trainer.history, job.out / "losses.png")
    best = job.out / "best.pt"
    if tunes:
        after = tuning.score(load_model(best).model, validation, size)
        say(f"After: {after.measure} {after.value:.1f}, where it was {before.value:.1f}")
        if "conf" not in job.settings:
            tuning.set_threshold(best, after.threshold)
            say(f"The new threshold is {after.threshold:g}, where it was {model.settings.conf:g}")
    return best


def _check_trainable(family: str | None) -> None:
    if family in FAMILIES.keys() - OBJECTIVES.keys():
        raise JnnError(f"a {family} model cannot be trained here", "train another family")


def _model(job: Training, start: Path | None) -> Model:
    if start is None:
        return build_model(job.family or "correlation", job.settings)
    if start == Path("shipped") and job.family == "correlation":
        return _correlation_from_finder(job.settings)
    model = load_model(SHIPPED_WEIGHTS if start == Path("shipped") else start, **job.settings).model
    if job.family not in (None, model.family):
        raise JnnError(
            f"{start} is of the {model.family} family", f"leave out --family {job.family}"
        )
    return model


def _correlation_from_finder(settings: Mapping[str, Any]) -> Model:
    """The two families share their features' layout. The rest starts as a fresh run's does."""
    model: Any = build_model("correlation", settings)
    known = load_model(SHIPPED_WEIGHTS, width=settings.get("width")).model
    for name in ("backbone", "project"):
        model.get_submodule(name).load_state_dict(
            known.get_submodule(f"verifier.{name}").state_dict()
        )
    model.silence_head()
    return model


def _sources(model: Model, data: Data, seed: int, say: Say) -> tuple[Any, Any]:
    pasted = data.patterns or data.photos or data.queries
    if bool(pasted) == bool(data.paths) or (pasted and model.task == "recognizer"):
        wanted = "--data, or --patterns with --photos" if model.task == "detector" else "--data"
        raise JnnError(f"the {model.family} family trains on {wanted}", "give just that")
    takes_crowds = OBJECTIVES[model.family].takes_crowds
    if data.queries and (data.patterns or not takes_crowds):
        raise JnnError("--queries adapts a finder", "add --init shipped, and leave out --patterns")
    if pasted:
        folder = data.queries or data.patterns
        pairs, notes = read_pasted(folder, data.photos, data.positives, data.variety)
        say_notes(notes, say)
        if not takes_crowds:
            return pairs.split()
        sides = _by_query(data.queries, pairs.patterns) if data.queries else {}
        return Crowds(
            list(sides) or pairs.patterns, pairs.photos, data.variety, sides=sides
        ).split()
    if model.task == "recognizer":
        classes = read_classes(data.paths, data.images)
        say_notes(classes.notes, say)
        _check_known(data.hold_out, classes.samples)
        for name in data.hold_out:
            classes.samples.pop(name, None)
        if len(classes.samples) < 4:
            raise JnnError("training needs 4 classes or more, since 2 are kept for validation")
        return classes.split(max(2, len(classes.samples) // 10), seed)
    boxes = read_annotated(data.paths, data.images)
    _check_known(data.hold_out, boxes.examples())
    boxes = boxes.without(data.hold_out)
    lonely = [f"class {name} is in one photo only; it is never a query" for name in boxes.lonely()]
    say_notes([*boxes.notes, *lonely], say)
    return AnnotatedPairs(boxes, data.positives).split()


def _by_query(folder: Path, pictures: Sequence[Path]) -> dict[Path, list[Path]]:
    """As for --query, a sub-folder's pictures all show one thing."""
    groups: dict[str, list[Path]] = {}
    for path in pictures:
        groups.setdefault(path.relative_to(folder).parts[0], []).append(path)
    return {paths[0]: paths for paths in groups.values()}


def say_notes(notes: Sequence[str], say: Say) -> None:
    for note in notes:
        say(f"Note: {note}")


def _check_known(names: Sequence[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise JnnError(f"the data has no class {name!r} to hold out", "check its spelling")


def _plot(history: History, path: Path) -> None:
    with plots.figure(path) as (axes,):
        for name in list(history[0])[1:]:
            style = "-o" if name in ("training", "validation") else ":"
            axes.plot(
                [row["epoch"] for row in history],
                [row[name] for row in history],
                style,
                label=name,
                markersize=3,
            )
        axes.set(xlabel="epoch", ylabel="loss")
        axes.legend()
