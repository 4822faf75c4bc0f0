"""Siamese networks on Omniglot, scored on the evaluation alphabets and on the official runs.

    python -m export.omniglot small --data omniglot --out runs/omniglot

koch, koch-bn and vgg are the three experiments of the article, by its protocol. small is Koch's
network with batch norm, narrowed, and trained on all pairs of a batch with distortions.
"""

from pathlib import Path
from typing import Any

import click

from export.recipe import Run, run_options
from jnn_deploy import JnnError, Recognizer
from jnn_deploy.cli.common import Command
from jnn_deploy.datasets.classes import read_classes
from jnn_deploy.evaluation import recognition
from jnn_deploy.training.objective import RecipeOverrides

_STEPS = 63  # the article's 8,000 training pairs, in batches of 128
_EPISODES = {4: 1000, 20: 200}  # the article's tests, by their number of ways
EXPERIMENTS: dict[str, dict[str, Any]] = {
    "koch": {"family": "koch", "epochs": 30, "steps": _STEPS},
    "koch-bn": {"family": "koch-bn", "epochs": 50, "steps": _STEPS},
    "vgg": {"family": "vgg", "epochs": 50, "steps": _STEPS},
    "small": {
        "family": "koch-bn",
        "settings": {"widths": [8, 24, 48, 64], "vector": 256},
        "overrides": RecipeOverrides("adamw", pairs="all", distort=True),
        "epochs": 40,
        "steps": 200,
        "batch": 32,
        "lr": 3e-3,
    },
}


def read_tests(folder: Path, seed: int) -> dict[str, list[recognition.Episode]]:
    """The official runs, and the article's episodes, which are drawn across alphabets."""
    runs = recognition.read_runs(folder / "all_runs.zip")
    if runs is None:
        raise JnnError(f"{folder / 'all_runs.zip'} holds no class_labels.txt", "copy it again")
    tests = {"official 20-way": runs[0]}
    unseen = read_classes([folder / "images_evaluation.zip"])
    for ways, count in _EPISODES.items():
        tests[f"{ways}-way"] = recognition.draw_episodes(unseen, ways, count, seed)
    return tests


@click.command(cls=Command, help=__doc__)
@click.argument("experiments", nargs=-1, required=True, type=click.Choice(list(EXPERIMENTS)))
@click.option(
    "--data",
    type=Path,
    required=True,
    help="A folder with images_background.zip, images_evaluation.zip and all_runs.zip.",
)
@click.option("--narrow", default=1, help="Divide the article's networks' widths by this.")
@run_options
def main(experiments: list[str], data: Path, narrow: int, **options: Any) -> None:
    run = Run(**options)
    background = read_classes([data / "images_background.zip"])
    tests = read_tests(data, run.seed)
    rows = {}
    for name in experiments:
        if name == "small":
            sources = background.split(len(background.samples) // 10, run.seed)
        else:  # the article validates on other pairs of the characters that it trains on
            sources = (background, background)
        widths = (64, 128, 256) if name == "vgg" else (64, 128, 128, 256)
        sizes = {"widths": [max(1, n // narrow) for n in widths], "vector": 4096 // narrow}
        recipe = {"settings": sizes} | EXPERIMENTS[name]
        checkpoint, bundle = run.train_and_export(name, sources, **recipe)
        for form, model in (("checkpoint", checkpoint), ("exported", bundle.path)):
            with Recognizer(model, threads=run.threads) as recognizer:
                accuracies, _ = recognition.evaluate(recognizer, tests)
            rows[f"{name}, {form}"] = {f"{test}, %": a.value for test, a in accuracies.items()}
    run.report(rows)


if __name__ == "__main__":
    main()
