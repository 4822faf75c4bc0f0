"""AP50 against time on labelled photos: the shipped detector in each precision, SIFT and OWL-ViT.

DATA is a COCO file with a folder queries/ beside it. Every query runs on every photo.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import other_methods, setting
from benchmarks.other_methods import Finder
from jnn_deploy import Detector, JnnError
from jnn_deploy._support import plots
from jnn_deploy.cli.common import Command, say
from jnn_deploy.datasets import read_annotated
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.imaging.images import to_picture


def measure(find: Finder, trial: trials.Trial) -> dict[str, float]:
    found, seconds = [], []
    for scene in trial.scenes:
        picture, start = to_picture(scene.image), time.perf_counter()
        found.append(find(picture))
        seconds.append(time.perf_counter() - start)
    scores = detection.score(trial, found)
    return {
        "AP50": round(scores.all_pairs.ap50, 1),
        "AP": round(scores.all_pairs.ap, 1),
        "AP50, positive pairs": round(scores.positive_pairs.ap50, 1),
        "ms a photo": round(1000 * float(np.median(seconds)), 1),
    }


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=Path)
@click.option("--calib", type=Path, required=True, help="Other photos, to calibrate INT8 on.")
@setting.out_option
def main(data: Path, calib: Path, out: Path) -> None:
    trial = trials.from_annotations(read_annotated([data]), data.with_name("queries"))
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        job = Export(Path(folder), precision="int8", calibration=calib, trt=False)
        bundle = export(None, job, say)

        def ours(precision: str) -> Finder:
            detector = Detector(bundle.path, precision=precision)
            return partial(detector.detect, queries=trial.queries, conf=0.001)

        makers: dict[str, Callable[[], Finder]] = {
            **{f"jnn-deploy {name}": partial(ours, name) for name in ("fp32", "bf16", "int8")},
            "SIFT": partial(other_methods.sift, trial.queries),
            "OWL-ViT B/32": partial(other_methods.owl_vit, trial.queries),
        }
        for name, make in makers.items():
            try:
                rows[name] = measure(make(), trial)
                say(f"{name}: {rows[name]}")
            except JnnError as error:
                say(f"{name} is left out: {error}")
    setting.report(out / "accuracy.json", {f"{len(trial.queries)} queries": rows})
    plot(rows, len(trial.queries), out / "accuracy.png")


def plot(rows: setting.Rows, queries: int, path: Path) -> None:
    with plots.figure(path) as (axes,):
        for name, row in rows.items():
            axes.plot(row["ms a photo"], row["AP50"], "o" if "jnn" in name else "s", label=name)
        axes.set(xlim=0, ylim=(0, 70), ylabel="AP50, all pairs")
        axes.set_xlabel(f"ms a photo, with {queries} queries")
        axes.legend()


if __name__ == "__main__":
    main()
