"""AP50 against time: the finder, the correlation model, SIFT, matchTemplate, OWL-ViT."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import other_methods, sets, setting
from benchmarks.other_methods import Finder
from jnn_deploy import Detector, JnnError, Query
from jnn_deploy._support import plots
from jnn_deploy.cli.common import Command, say
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.imaging.images import to_picture


def measure(find: Finder, trial: trials.Trial) -> tuple[float, float]:
    """AP50, and the median seconds a photo."""
    found = []
    seconds = []
    for scene in trial.scenes:
        picture = to_picture(scene.image)
        start = time.perf_counter()
        found.append(find(picture))
        seconds.append(time.perf_counter() - start)
    return detection.score(trial, found).all_pairs.ap50, float(np.median(seconds))


def plot(rows: setting.Rows, path: Path) -> None:
    with plots.figure(path) as (axes,):
        for name, row in rows.items():
            at = row["ms a photo"], row["mean AP50"]
            axes.plot(*at, "o")
            axes.annotate(name, at, (0, 7), textcoords="offset points", ha="center")
        axes.set(xscale="log", ylim=(0, 100), ylabel="mean AP50 over five sets")
        axes.set_xlabel("ms a photo, with all of a set's queries")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        axes.margins(x=0.25)


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@click.option("--photos", default=5, help="Of each set. Some of the methods are slow.")
@setting.out_option
def main(data: Path, photos: int, out: Path) -> None:
    tests = {name: sets.trial(data, name, photos) for name in sets.NAMES}
    rows = {}
    with Detector(device="cpu") as finder, sets.correlation_model() as earlier:

        def ours(detector: Detector, tile: int | None, queries: list[Query]) -> Finder:
            queries = queries if detector is finder else sets.upright(queries)
            return partial(detector.detect, queries=queries, conf=0.001, tile=tile)

        makers: dict[str, Callable[[list[Query]], Finder]] = {
            "the finder": partial(ours, finder, None),
            "correlation": partial(ours, earlier, None),
            "correlation, tile=320": partial(ours, earlier, 320),
            "SIFT": other_methods.sift,
            "matchTemplate": other_methods.match_template,
            "OWL-ViT B/32": other_methods.owl_vit,
        }
        for name, make in makers.items():
            try:
                results = {n: measure(make(test.queries), test) for n, test in tests.items()}
            except (JnnError, OSError) as error:
                say(f"{name} is left out: {error}")
                continue
            ap50, seconds = np.mean(list(results.values()), 0)
            rows[name] = {n: round(each[0], 1) for n, each in results.items()}
            rows[name] |= {"mean AP50": round(ap50, 1), "ms a photo": round(1000 * seconds)}
            say(f"{name}: {rows[name]}")
    setting.report(out / "rivals.json", {f"{photos} photos a set": rows})
    plot(rows, out / "rivals.png")


if __name__ == "__main__":
    main()
