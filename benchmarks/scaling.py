"""The shipped detector: beside the authors' eager one, as its job grows, and from a cold start."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch

from benchmarks import setting
from benchmarks.cpu import whole_call
from jnn_deploy import Detector
from jnn_deploy._support.machine import default_threads
from jnn_deploy.bench.eager import Eager
from jnn_deploy.bench.timing import Call, take_turns
from jnn_deploy.cli.common import Command
from jnn_deploy.models.checkpoint import load_model
from tests.reference.make_case import write_case

EAGER = "the authors' detector, eager"
JOBS = {  # queries, frames in a call, and their size
    **{f"queries: {n}": (n, 1, setting.SD) for n in (1, 4, 16, 64)},
    **{f"batch: {n}": (1, n, setting.SD) for n in (4, 16)},
    **{f"frame: {h}p": (1, 1, (h * 16 // 9, h)) for h in (720, 1080, 2160)},
}


def command(name: str, *args: Any) -> str:
    start = [sys.executable, "-c", f"from jnn_deploy.cli.{name} import main; main()"]
    done = subprocess.run([*start, *map(str, args)], capture_output=True, text=True, check=True)
    return done.stdout


def peak_memory_mb(count: int, batch: int, size: tuple[int, int]) -> int:
    """Of a process that does nothing else."""
    job = ["--queries", count, "--batch", batch, "--frame-size", "{}x{}".format(*size)]
    quick = ["--source", setting.SAMPLES / "scene.png", "--no-eager", "--runs", 1, "--json", "-"]
    return int(json.loads(command("bench", *job, *quick, "--device", "cpu"))["peak_memory_mb"])


def first_result_seconds() -> float:
    """The median for the whole of jnn-detect on one photo, with a warm cache."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        command("detect", "--query", setting.SAMPLES / "box.png", setting.SAMPLES / "scene.png")
        seconds.append(time.perf_counter() - start)
    return sorted(seconds[1:])[2]


@click.command(cls=Command, help=__doc__)
@setting.runs_option
@setting.out_option
def main(runs: int, out: Path) -> None:
    torch.set_num_threads(default_threads())
    sought = setting.queries(64)
    with tempfile.TemporaryDirectory() as folder:
        write_case("authors-detector", Path(folder))
        eager = Eager(load_model(Path(folder, "ckpt.pt")).model, sought[0].pictures, "cpu")
    calls: dict[str, Call] = {EAGER: whole_call(eager.network, eager, setting.frame(setting.SD))}
    with Detector(device="cpu") as detector:

        def call(frames: list[Any], count: int, _: int) -> None:
            detector.detect_batch(frames, sought[:count])

        for name, (count, batch, size) in JOBS.items():
            calls[name] = partial(call, [setting.frame(size)] * batch, count)
        times, engine = take_turns(calls, runs, warmup=1), str(detector.engine)
    one = times["queries: 1"].p50
    rows = {
        n: {"p50 ms": round(t.p50, 1), "x one": round(t.p50 / one, 2)} for n, t in times.items()
    }
    for name, job in JOBS.items():
        rows[name]["peak MB"] = peak_memory_mb(*job)
    start = {"jnn-detect": {"seconds": round(first_result_seconds(), 2), "engine": engine}}
    setting.report(out / "scaling.json", {"shipped model": rows, "first result": start})


if __name__ == "__main__":
    main()
