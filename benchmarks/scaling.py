"""The finder's speed: beside the correlation model, as its job grows, by precision, at the start.

The frame is a photo of DATA/signs, scaled. The queries are that set's, and then logos. INT8 is
calibrated on DATA/photos.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks import sets, setting
from jnn_deploy import Detector, Query
from jnn_deploy.bench import workload
from jnn_deploy.bench.timing import Call, take_turns
from jnn_deploy.cli.common import Command
from jnn_deploy.engines.openvino import precisions
from jnn_deploy.export.exporting import Export, export


def command(name: str, *args: Any) -> str:
    start = [sys.executable, "-c", f"from jnn_deploy.cli.{name} import main; main()"]
    done = subprocess.run([*start, *map(str, args)], capture_output=True, text=True, check=True)
    return done.stdout


def peak_memory_mb(photo: Path, size: str) -> int:
    """Of a process that does nothing else."""
    quick = ["--source", photo, "--no-eager", "--runs", 1, "--json", "-", "--device", "cpu"]
    query = ["--query", setting.SAMPLES / "box.png"]
    return int(json.loads(command("bench", "--frame-size", size, *query, *quick))["peak_memory_mb"])


def first_result_seconds() -> float:
    """The median for the whole of jnn-detect on one photo, with a warm cache."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        command("detect", "--query", setting.SAMPLES / "box.png", setting.SAMPLES / "scene.png")
        seconds.append(time.perf_counter() - start)
    return sorted(seconds[1:])[1]


def reduced(calibration: Path) -> dict[str, Detector]:
    """The finder in INT8, and in BF16 on a CPU that has it."""
    with tempfile.TemporaryDirectory() as folder:
        job = Export(Path(folder), precision="int8", calibration=calibration, trt=False)
        path = export(None, job).path
        wanted = [name for name in ("int8", "bf16") if name in precisions()]
        return {name: Detector(path, precision=name, device="cpu") for name in wanted}


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@click.option("--runs", default=7, help="Timed calls of each contender.")
@setting.out_option
def main(data: Path, runs: int, out: Path) -> None:
    signs = sets.trial(data, "signs")
    photo, queries = (
        Path(str(signs.scenes[0].image)),
        signs.queries + sets.trial(data, "logos").queries,
    )
    sd, hd, uhd = (
        workload.load_frames(photo, s)[0] for s in (setting.SD, setting.HD, (3840, 2160))
    )
    one, turned = queries[:1], [Query.of(queries[0], rotation=180)]
    with Detector(precision="fp32", device="cpu") as finder, sets.correlation_model() as earlier:

        def call(
            detector: Detector, frame: Any, sought: list[Query], tile: int | None, _: int
        ) -> None:
            detector.detect(frame, sought, tile=tile, exclusive=True)

        calls: dict[str, Call] = {
            "1080p, 1 query": partial(call, finder, hd, one, None),
            "1080p, 16 queries": partial(call, finder, hd, queries[:16], None),
            "1080p, rotation=180": partial(call, finder, hd, turned, None),
            "4K, 1 query": partial(call, finder, uhd, one, None),
            "640x360, 1 query": partial(call, finder, sd, one, None),
            "correlation, 640x360": partial(call, earlier, sd, one, None),
            "correlation, 1080p, tile=320": partial(call, earlier, hd, one, 320),
        }
        engines = {"fp32": {"engine": str(finder.engine)}}
        for name, other in reduced(data / "photos").items():
            engines[name] = {"engine": str(other.engine)}
            calls[f"{name}, 1080p, 1 query"] = partial(call, other, hd, one, None)
            calls[f"{name}, 1080p, 16 queries"] = partial(call, other, hd, queries[:16], None)
        times = take_turns(calls, runs, warmup=1)
    base = times["1080p, 1 query"].p50
    rows = {
        n: {"p50 ms": round(t.p50, 1), "x first": round(t.p50 / base, 2)} for n, t in times.items()
    }
    memory = {size: {"peak MB": peak_memory_mb(photo, size)} for size in ("1920x1080", "7680x4320")}
    start = {"jnn-detect": {"seconds": round(first_result_seconds(), 2)}}
    tables: dict[str, setting.Rows] = {
        "a call": rows,
        "memory": memory,
        "first result": start,
        "precision": engines,
    }
    setting.report(out / "scaling.json", tables)


if __name__ == "__main__":
    main()
