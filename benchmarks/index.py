"""An index: its accuracy and cost beside a search of the photos, large ones, and kills.

--work keeps the indexes between runs. `large` needs 3 GB there.
"""

import json
import pickle
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import click
import numpy as np

from benchmarks import index_blends, sets, setting
from benchmarks.identity import by_match
from jnn_deploy import Detections, Detector, Index, Query
from jnn_deploy.cli import common
from jnn_deploy.evaluation import detection
from jnn_deploy.evaluation.trials import Trial
from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.images import list_images
from jnn_deploy.methods.regions.method import QueryTerms
from jnn_deploy.methods.regions.stored import Scorer

_CONF = 0.001  # as jnn-eval has it
_TOP = 50
_KILLS = 20
_PHRASES = (
    "a red ball",
    "animal",
    "vehicle",
    "food",
    "a person in a hat",
    "a striped shirt",
    "fire hydrant",
    "a wooden door",
    "a yellow flower",
    "a bird on a branch",
)
_JNN_INDEX = [str(Path(sys.executable).with_name("jnn-index"))]


def real_index(data: Path, work: Path, detector: Detector) -> Index:
    """Of 1,310 photos."""
    folders = ("kinds/images", "subjects/images", "coco/images", "photos")
    index = Index(work / "real")
    index.add([data / folder for folder in folders], detector)
    return index


def from_index(index: Index, detector: Detector, trial: Trial) -> list[Detections]:
    """For each scene. Each query is searched for alone."""
    rows: dict[str, list[np.ndarray]] = {}
    for number, query in enumerate(trial.queries):
        for result in index.search(detector, query, _CONF):
            found = result.detections
            numbers = np.full(len(found), number)
            own = row.make_rows(found.xyxy, row.logit(found.confidence), numbers, numbers)
            rows.setdefault(result.source, []).append(own)
    names = [query.name for query in trial.queries]
    paths = [str(cast(Path, scene.image).resolve()) for scene in trial.scenes]
    tables = [np.concatenate([row.no_rows(), *rows.get(path, [])]) for path in paths]
    return [Detections.from_rows(row.best_first(table), names) for table in tables]


def accuracy(data: Path, work: Path) -> setting.Rows:
    kinds = sets.trial(data, "kinds")
    subjects = sets.trial(data, "subjects")
    trials = {
        "kinds, by words": kinds.by_name(),
        "kinds, by picture": Trial(by_match(kinds.queries, "kind"), kinds.scenes),
        "subjects, by instance": Trial(by_match(subjects.queries, "instance"), subjects.scenes),
    }
    rows = {}
    with Detector() as detector:
        for label, trial in trials.items():
            name = label.partition(",")[0]
            index = Index(work / name)
            index.add(data / name / "images", detector)
            in_photos = detection.evaluate(detector, trial, _CONF, exclusive=False)
            in_index = detection.score(trial, from_index(index, detector, trial))
            rows[label] = {
                "AP50, photos": round(in_photos.all_pairs.ap50, 1),
                "AP50, index": round(in_index.all_pairs.ap50, 1),
                "F1, photos": round(100 * in_photos.at(0.5)["f1"], 1),
                "F1, index": round(100 * in_index.at(0.5)["f1"], 1),
            }
    return rows


def among_others(data: Path, work: Path) -> setting.Rows:
    """Each of `subjects` by instance, with its photos among the 1,310."""
    trial = sets.trial(data, "subjects")
    seconds = []
    among_top = 0
    with Detector() as detector, real_index(data, work, detector) as index:
        for query in by_match(trial.queries, "instance"):
            detector.encode(query)
            began = time.perf_counter()
            results = index.search(detector, query, top=_TOP)
            seconds.append(time.perf_counter() - began)
            among_top += sum(
                Path(each.source).name.startswith(f"{query.name}-") for each in results
            )
    figures = {"its photos in the top 50": among_top, "of": len(trial.scenes)}
    return {"by instance": figures | {"median, s": round(float(np.median(seconds)), 1)}}


def adding(data: Path, work: Path) -> setting.Rows:
    photos = data / "kinds" / "images"
    folder = work / "timed"
    with Detector() as detector:
        query = detector.describe("a dog")

        def add() -> None:
            shutil.rmtree(folder, ignore_errors=True)
            Index(folder).add(photos, detector)

        calls = {"search": lambda: list(detector.stream(photos, query)), "add": add}
        times = setting.medians(calls, runs=3)
    count = len(list_images(photos))
    return {
        f"{count} photos": {
            "search, ms a photo": round(times["search"] / count),
            "add, ms a photo": round(times["add"] / count),
            "x": round(times["add"] / times["search"], 2),
            "kB a photo": _kilobytes_each(folder, count),
        }
    }


def large_queries(data: Path) -> dict[str, list[Query]]:
    kinds = sets.trial(data, "kinds")
    words = [*kinds.by_name().queries, *map(Query.described, _PHRASES)]
    return {"words": words, "kind": by_match(kinds.queries, "kind")}


def large(data: Path, work: Path) -> setting.Rows:
    rows = {}
    for count in (10_000, 100_000):
        folder = work / str(count)
        exact = _blended_index(data, work, count)
        arguments = pickle.dumps((folder / "index", large_queries(data), exact))
        timing = [sys.executable, "-m", "benchmarks.index_timing"]
        figures = json.loads(subprocess.check_output(timing, input=arguments))
        began = time.perf_counter()
        subprocess.run([*_JNN_INDEX, folder / "index", folder / "photos"], check=True)
        rows[f"{count:,} photos"] = figures | {
            "jnn-index again, s": round(time.perf_counter() - began, 1),
            "kB a photo": _kilobytes_each(folder / "index", count),
        }
    return rows


def _blended_index(data: Path, work: Path, count: int) -> list[list[str]]:
    """Returns each query's exact best photos."""
    folder = work / str(count)
    answers = folder / "exact.json"
    if not answers.exists():
        shutil.rmtree(folder, ignore_errors=True)
        index_blends.write_stand_ins(folder / "photos", count)
        queries = tuple(query for each in large_queries(data).values() for query in each)
        with Detector() as detector, real_index(data, work, detector) as real:
            kinds = detector.model_for("kind")
            scorer = Scorer(kinds.engine, cast(QueryTerms, kinds.stacked(queries)))
            blender = index_blends.Blender(real.folder, kinds.engine, scorer)
            Index(folder / "index").add(folder / "photos", detector, embedder=lambda _: blender)
        paths = np.array(list(blender.best_logits))
        best = np.argsort(-np.array(list(blender.best_logits.values())), axis=0)[:_TOP]
        answers.write_text(json.dumps(paths[best.T].tolist()))
    return json.loads(answers.read_text())


def kills(data: Path, work: Path) -> setting.Rows:
    """Of photos, a PDF and clips: enough frames for a stored segment."""
    sources = [data / "kinds" / "images", data / "subjects" / "images", data / "plans"]
    sources += sorted((data / "videos").glob("*.mp4"))
    whole = work / "never cut"
    cut = work / "cut"
    for folder in (whole, cut):
        shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([*_JNN_INDEX, whole, *sources], check=True)
    rng = random.Random(0)
    sizes = []
    for _ in range(_KILLS):
        with subprocess.Popen([*_JNN_INDEX, cut, *sources]) as process:
            time.sleep(rng.uniform(1, 8))
            process.kill()
        sizes.append(len(Index(cut)))
    subprocess.run([*_JNN_INDEX, cut, *sources], check=True)

    queries = large_queries(data)["words"]
    with Detector() as detector:
        answers = [
            [[r.to_record() for r in Index(folder).search(detector, q, top=_TOP)] for q in queries]
            for folder in (whole, cut)
        ]
    figures = {
        "pictures": len(Index(cut)),
        "kills before the end": sum(size < len(Index(whole)) for size in sizes),
        "queries": len(queries),
        "same answers": sum(first == second for first, second in zip(*answers, strict=True)),
    }
    return {f"{_KILLS} kills": cast(dict[str, float], figures)}


def _kilobytes_each(folder: Path, count: int) -> float:
    return round(sum(path.stat().st_size for path in folder.iterdir()) / count / 1000, 1)


PARTS = {
    "accuracy": accuracy,
    "instance": among_others,
    "adding": adding,
    "large": large,
    "kills": kills,
}


@click.command(cls=common.Command, help=__doc__)
@sets.data_argument
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--work", type=Path, default="runs/index")
@setting.out_option
def main(data: Path, parts: Sequence[str], work: Path, out: Path) -> None:
    for part in parts:
        setting.report(out / f"index.{part}.json", {part: PARTS[part](data, work.resolve())})


if __name__ == "__main__":
    main()
