"""What the recipes share: their options, and the steps from data to a scored bundle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from jnn_deploy._support.files import write_whole
from jnn_deploy.bundle import Bundle
from jnn_deploy.cli import common
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.training.run import Training, train

run_options = common.options(
    click.option("--out", type=Path, required=True, help="A run that was cut off goes on here."),
    click.option(
        "--epochs", type=POSITIVE, help="This and the next three default to the recipe's."
    ),
    click.option("--steps", type=POSITIVE, help="In an epoch."),
    click.option("--batch", type=click.IntRange(min=2)),
    click.option("--lr", type=float),
    click.option("--seed", default=0),
    click.option("--workers", default=1, help="Processes that make batches."),
    click.option("--threads", type=POSITIVE),
)


@dataclass(frozen=True)
class Run:
    """The values of `run_options`."""

    out: Path
    epochs: int | None
    steps: int | None
    batch: int | None
    lr: float | None
    seed: int
    workers: int
    threads: int | None

    def train_and_export(self, name: str, data: Any, **recipe: Any) -> tuple[Path, Bundle]:
        """The best checkpoint and its bundle, both in out/name. `recipe` is `Training`'s fields."""
        given = {key: value for key, value in vars(self).items() if value is not None}
        given["out"] = self.out / name
        job = Training(resume=True, **recipe | given)
        best = train(job, data, common.say)
        return best, export(best, Export(job.out, trt=False, force=True), common.say)

    def report(self, rows: Mapping[str, Mapping[str, float]], show: bool = True) -> None:
        """As out/results.json, and as a table."""
        write_whole(self.out / "results.json", json.dumps(rows, indent=1).encode() + b"\n")
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = {
            n: [f"{row[c]:.1f}" if c in row else "" for c in columns] for n, row in rows.items()
        }
        if show:
            common.print_table(["", *columns], cells)
