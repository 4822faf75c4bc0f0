"""The JNN paper's comparison of its AlexNet JNN with a Siamese AlexNet, on unseen classes.

    python -m export.paper_recognition --train openlogo --out runs/logo-crops
    python -m export.paper_recognition --train mini/train --test mini/test --out runs/mini

With no --test, the classes are split as OpenLogo's are: 210 to train on and 125 to test on.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from export.paper_detection import logo_test_classes
from export.recipe import Run, run_options
from jnn_deploy import Recognizer
from jnn_deploy.cli import common
from jnn_deploy.datasets.classes import Classes, read_classes
from jnn_deploy.evaluation import recognition, report
from jnn_deploy.training.objective import RecipeOverrides
from jnn_deploy.training.run import say_notes


def split(train: Classes, test: Classes | None, seed: int) -> tuple[Classes, Classes]:
    """With no class in common."""
    test = test or Classes({n: train.samples[n] for n in logo_test_classes(train.samples, seed)})
    return Classes({n: x for n, x in train.samples.items() if n not in test.samples}), test


def _row(
    accuracies: dict[str, recognition.Accuracy], pairs: recognition.PairMeasures
) -> dict[str, float]:
    row = {f"{name}, %": each.value for name, each in accuracies.items()}
    return row | {
        "pair accuracy, %": 100 * pairs.accuracy,
        "precision, %": 100 * pairs.precision,
        "TPR, %": 100 * pairs.tpr,
        "FPR, %": 100 * pairs.fpr,
        "AUC, %": 100 * pairs.auc,
    }


@click.command(cls=common.Command, help=__doc__)
@click.option("--train", type=Path, multiple=True, required=True, help="As jnn-train's --data.")
@click.option("--test", type=Path, multiple=True)
@click.option("--width", default=64, help="Less than 64 narrows the networks, for a trial.")
@click.option("--size", default=224)
@click.option("--adamw", is_flag=True, help="In place of the paper's SGD, for a short run.")
@click.option("--episodes", default=1000)
@click.option("--seeds", default=1, help="Train each network this often. The episodes stay.")
@run_options
def main(
    train: Sequence[Path],
    test: Sequence[Path],
    width: int,
    size: int,
    adamw: bool,
    episodes: int,
    seeds: int,
    **options: Any,
) -> None:
    run, given = Run(**options), read_classes(train)
    say_notes(given.notes, common.say)
    known, unseen = split(given, read_classes(test) if test else None, run.seed)
    common.say(f"{len(known.samples)} classes to train on, and {len(unseen.samples)} to test on")
    ways = min(5, len(unseen.samples))
    tests = {f"{ways}-way": recognition.draw_episodes(unseen, ways, episodes, run.seed)}
    sources = known.split(max(2, len(known.samples) // 10), run.seed)
    recipe = {
        "settings": {"width": width, "size": size, "vector": 64 * width},
        "overrides": RecipeOverrides("adamw" if adamw else "own"),
    }
    results, rows = {}, {}
    for seed in range(run.seed, run.seed + seeds):
        for family in ("alexnet-jnn", "alexnet-siamese"):
            name = f"{family}-{seed}"
            _, bundle = replace(run, seed=seed).train_and_export(
                name, sources, family=family, **recipe
            )
            with Recognizer(bundle.path, threads=run.threads) as recognizer:
                results[name] = recognition.evaluate(recognizer, tests)
            rows[name] = _row(*results[name])
    report.write_recognition(results, run.out)
    run.report(rows)


if __name__ == "__main__":
    main()
