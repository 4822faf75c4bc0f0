"""The finder's speed beside an earlier commit of this clone, in turns, each in its own process."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks import following, sets, setting
from jnn_deploy import Detections
from jnn_deploy.cli import common
from jnn_deploy.evaluation import detection
from jnn_deploy.evaluation.trials import Trial
from jnn_deploy.geometry.rows import widened
from jnn_deploy.imaging.images import to_picture

Job = dict[str, str | int]


class Timing(NamedTuple):
    seconds: float  # for one frame
    stages: dict[str, float]  # in milliseconds
    engine: str


ROOT = Path(__file__).parents[1]
_SPIN_DOWN = 0.1  # seconds in which the other process's idle threads go to sleep
_CALLS_A_ROUND = 6  # of a search; a clip is run once
_SEARCHES: dict[str, Job] = {
    f"1080p, {precision}, {count} queries": {"precision": precision, "count": count}
    for precision in ("fp32", "auto")
    for count in (1, 16)
}


class Worker:
    """benchmarks/released_worker.py, on the package of one checkout."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        code = (ROOT / "benchmarks" / "released_worker.py").read_text()
        command = [sys.executable, "-c", code, str(folder)]  # with -c, its own folder comes first
        self._process = subprocess.Popen(
            command, cwd=checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def answer(self, job: Job) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(job), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def in_turns(workers: list[Worker], job: Job, calls: int) -> list[list[Timing]]:
    """Each worker's timings. The first call of each is a warm-up, and is left out."""
    timings: list[list[Timing]] = [[] for _ in workers]
    for _ in range(1 + calls):
        for worker, own in zip(workers, timings, strict=True):
            time.sleep(_SPIN_DOWN)
            own.append(Timing(**worker.answer(job)))
    return [own[1:] for own in timings]


def median_ms(timings: list[Timing]) -> float:
    return 1000 * float(np.median([timing.seconds for timing in timings]))


def f1_of(worker: Worker, job: Job, trial: Trial) -> float:
    """Over every frame of a followed clip."""
    names = [query.name for query in trial.queries]
    tables = [np.reshape(rows, (-1, 6)).astype(np.float32) for rows in worker.answer(job)]
    found = [Detections.from_rows(widened(table), names) for table in tables]
    return round(100 * detection.score(trial, found).at(0)["f1"], 1)


def prepare(data: Path, folder: Path, clips: bool) -> dict[str, Trial]:
    """Pictures, since the earlier commit cannot open today's saved queries. Gives clips' labels."""
    tests = {name: sets.trial(data, name, 4) for name in ("signs", "broadcast")}
    to_picture(tests["signs"].scenes[1].image).resize(setting.HD).save(folder / "frame.png")
    every = [query for trial in tests.values() for query in trial.queries]
    sought = {"sample": every, "fixed": tests["signs"].queries}
    labelled = {}
    if clips:
        for name, trial in tests.items():
            labels = following.write_clip(trial, folder / f"{name}.mp4")
            sought[name] = [*trial.queries, *tests["signs"].queries][:12]
            labelled[name] = Trial(sought[name], labels)
        following.write_fixed_clip(tests["signs"], folder / "fixed.mp4")
    for name, queries in sought.items():
        for number, query in enumerate(queries[:16]):
            query.cutouts[0].save(folder / f"{name}{number}.png")
    return labelled


@click.command(cls=common.Command, help=__doc__)
@sets.data_argument
@click.option("--commit", default="fdbcea9", show_default=True)
@click.option("--backend", default="auto", help="For both. Under auto they may choose differently.")
@click.option("--rounds", default=5, help="The median counts.")
@click.option("--clips/--no-clips", default=True, help="Time following too.")
@click.option("--kinds", is_flag=True, help="Time the kinds model too, which must be fetched.")
@setting.out_option
def main(
    data: Path, commit: str, backend: str, rounds: int, clips: bool, kinds: bool, out: Path
) -> None:
    rows: dict[str, dict[str, float]] = {}
    stages: dict[str, dict[str, float | str]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        labelled = prepare(data, folder, clips)
        earlier = folder / "earlier"
        subprocess.run(["git", "clone", "-q", ROOT, earlier], check=True)
        subprocess.run(["git", "checkout", "-q", commit], cwd=earlier, check=True)
        workers = [stack.enter_context(closing(Worker(root, folder))) for root in (earlier, ROOT)]
        jobs = dict(_SEARCHES)
        if kinds:
            jobs["1080p, the kinds model"] = {"words": "a car"}
        for clip in sorted(folder.glob("*.mp4")):
            jobs[f"following {clip.stem}, 12 queries"] = {"clip": clip.stem}
        for name, job in jobs.items():
            calls = rounds if "clip" in job else rounds * _CALLS_A_ROUND
            then, now = in_turns(workers, {**job, "backend": backend}, calls)
            rows[name] = {
                f"{commit}, ms": round(median_ms(then), 1),
                "ms": round(median_ms(now), 1),
                "x": round(median_ms(then) / median_ms(now), 2),
            }
            if "clip" not in job:
                stages[name] = {
                    **now[-1].stages,
                    "engine": now[-1].engine,
                    f"{commit}'s": then[-1].engine,
                }
        for name, trial in labelled.items():
            job = {"labelled": name, "backend": backend}
            f1_then, f1_now = (f1_of(worker, job, trial) for worker in workers)
            rows[f"following {name}, 12 queries"] |= {f"{commit}, F1": f1_then, "F1": f1_now}
    tables: dict[str, setting.Rows] = {"a frame": rows, "ms by stage, in the last call": stages}
    setting.report(out / f"released{'' if clips else '.searches'}.json", tables)


if __name__ == "__main__":
    main()
