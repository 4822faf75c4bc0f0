"""What jnn-report --teach gains: decisions from the labels of half of a set, scored on the rest.

Each query gets at most five decisions, as a person would give them: its two best false positives
are marked wrong, or given to the query that they show, and its weakest right ones are confirmed.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import sets, setting
from jnn_deploy import Detector, Query
from jnn_deploy.cli.common import Command
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.outputs.sinks import JsonLines
from jnn_deploy.query import query_paths
from jnn_deploy.report.run import Reporting, report

CONF = 0.1
DECISIONS = 5  # for each query
WRONG = 2  # of those, on false alarms


def verdicts(scene: trials.LabelledScene, record: dict[str, Any]) -> list[dict[str, Any]]:
    """On each detection that the photo's labels settle. A loose box is neither right nor wrong."""
    boxes = np.reshape([thing.box for thing in scene.annotations], (-1, 4))
    found = []
    crowds = boxes[[thing.ignored for thing in scene.annotations]]
    for box in record["detections"]:
        ious = overlap(np.array([box["xyxy"]]), boxes)[0]
        centre = np.reshape(box["xyxy"], (2, 2)).mean(0)
        if ((crowds[:, :2] < centre) & (centre < crowds[:, 2:])).all(1).any():
            continue
        if ious.max(initial=0) >= 0.6:
            shown = scene.annotations[ious.argmax()].name
            verdict = (
                {"verdict": "right"} if shown == box["query"] else {"verdict": "moved", "to": shown}
            )
        elif ious.max(initial=0) < 0.1:
            verdict = {"verdict": "wrong"}
        else:
            continue
        found.append({"source": record["source"], "frame": 0, **box, **verdict})
    return found


def taught(detector: Detector, half: trials.Trial, folder: Path) -> list[Query]:
    every = []
    chosen = []
    with JsonLines(folder / "results.jsonl") as lines:
        results = detector.stream([s.image for s in half.scenes], half.queries, CONF)
        for scene, result in zip(half.scenes, results, strict=True):
            lines.write(result)
            every += verdicts(scene, result.to_record())
    for query in half.queries:
        own = sorted((v for v in every if v["query"] == query.name), key=lambda v: v["confidence"])
        mistakes = [v for v in own[::-1] if v["verdict"] != "right"][:WRONG]
        chosen += [*mistakes, *(v for v in own if v["verdict"] == "right")][:DECISIONS]
    decisions = folder / "decisions.json"
    decisions.write_text(json.dumps({"finds": chosen}))
    job = Reporting([folder / "results.jsonl"], folder / "report", decisions=decisions)
    report(replace(job, teach=half.queries, into=folder / "taught"))
    return [Query.load(path) for path in query_paths(folder / "taught")]


def compared(detector: Detector, whole: trials.Trial, first: int) -> dict[str, float]:
    """It is taught on every other picture, from the `first`."""
    seen = replace(whole, scenes=whole.scenes[first::2])
    rest = replace(whole, scenes=whole.scenes[1 - first :: 2])
    with tempfile.TemporaryDirectory() as folder:
        queries = taught(detector, seen, Path(folder))
    before = detection.evaluate(detector, rest)
    after = detection.evaluate(detector, replace(rest, queries=queries))
    return {
        "crops added": sum(len(query.pictures) - 1 + len(query.unlike) for query in queries),
        "AP50 before": round(before.all_pairs.ap50, 1),
        "AP50 after": round(after.all_pairs.ap50, 1),
        "F1 before": round(100 * before.at(0.5)["f1"], 1),
        "F1 after": round(100 * after.at(0.5)["f1"], 1),
    }


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@click.argument("names", nargs=-1)
@click.option("--swap", is_flag=True, help="Teach on the other half.")
@setting.out_option
def main(data: Path, names: tuple[str, ...], swap: bool, out: Path) -> None:
    rows = {}
    with Detector() as detector:
        for name in names or sets.NAMES:
            rows[name] = compared(detector, sets.trial(data, name), first=int(swap))
    file_name = "teaching.swapped.json" if swap else "teaching.json"
    setting.report(out / file_name, {"the other half": rows})


if __name__ == "__main__":
    main()
