"""Rates and delays of streams, events, the server and reports, each beside a reference.

A row's ratio is its figure over that reference, which is measured or set in the same run. A part
that needs a program which is not installed is left out. With no PARTS, all but the soak
of eight cameras are run.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

import av
import click
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from benchmarks import setting
from jnn_deploy import Detector
from jnn_deploy.cli.common import Command
from tests.slow.scenarios import events, processes, serving, video
from tests.support import spots

Row = dict[str, float | str]
Rows = Iterator[tuple[str, Row]]
_FRAME_SECONDS = 1 / video.CAMERA_FPS
_A_FRAME = "the time between a camera's frames"


def row(figure: float, reference: float, against: str) -> Row:
    return {
        "figure": round(float(figure), 3),
        "reference": round(float(reference), 3),
        "ratio": round(float(figure / reference), 3),
        "the reference is": against,
    }


def best_rates(**runs: Callable[[], Iterable[object]]) -> dict[str, float]:
    """Frames a second: the best of three, taken in turns. Each run yields once a frame."""
    best = dict.fromkeys(runs, 0.0)
    for _ in range(3):
        for name, run in runs.items():
            began = time.perf_counter()
            frames = sum(1 for _ in run())
            best[name] = max(best[name], frames / (time.perf_counter() - began))
    return best


def decoded(clip: Path) -> Iterator[np.ndarray]:
    with av.open(str(clip)) as file:
        file.streams.video[0].thread_type = "AUTO"
        reformatter = VideoReformatter()
        for frame in file.decode(video=0):
            yield reformatter.reformat(frame, format="bgr24").to_ndarray()


def files(folder: Path) -> Rows:
    clip = video.hd_clip(folder)
    with Detector() as detector:
        query = detector.encode(setting.SAMPLES / "box.png")
        fps = best_rates(
            loop=lambda: (detector.detect(frame, query) for frame in decoded(clip)),
            pipeline=lambda: video.piped(detector, query, clip),
        )
    yield "the finder, fps", row(fps["pipeline"], fps["loop"], "a plain loop")
    for precision in ("fp32", "int8"):
        yield f"an engine that sleeps, {precision}, fps", _sleeping_engine(clip, precision)


def _sleeping_engine(clip: Path, precision: str) -> Row:
    """FP32's exact resize takes longer than the sleep, so there it counts as the engine's."""
    detector = spots.detector(0.01, precision)
    frame = next(decoded(clip)) if precision == "fp32" else spots.frame((32, 32))
    fps = best_rates(
        decoding=lambda: decoded(clip),
        engine=lambda: (detector.detect(frame, video.RED) for _ in range(video.HD_FRAMES)),
        pipeline=lambda: video.piped(detector, video.RED, clip),
    )
    slower = min(fps["decoding"], fps["engine"])
    against = f"the slower of the engine ({fps['engine']:.0f}) and decoding ({fps['decoding']:.0f})"
    return row(fps["pipeline"], slower, against)


def new_object(folder: Path) -> Rows:
    with Detector() as detector:
        scenario = video.NewObject(detector)
        search = 1 / best_rates(search=lambda: [scenario.search()])["search"]
        delays = scenario.delays()
    yield "median delay, s", row(np.median(delays), search, "one search")
    yield "worst delay, s", row(max(delays), search, "one search")
    yield "visits reported", row(len(delays), video.VISITS, "all visits")


def cameras(folder: Path) -> Rows:
    inference = 0.1
    _, delays = video.fast_camera(folder, inference, seconds=60)
    delays = delays[5:]  # after the warm-up
    yield "a fast camera's median delay, s", row(np.median(delays), inference, "one inference")
    yield "its worst delay, s", row(max(delays), inference, "one inference")

    *steady, restarted = video.one_of_four_cameras_restarts(folder)
    back = next(each.seconds for each in restarted if each.seconds > video.RESTARTED_AT)
    down = video.RESTARTED_AT - video.KILLED_AT
    yield "a camera is back after, s", row(back - video.RESTARTED_AT, down, "its time down")
    gaps = []
    for arrivals in steady:
        times = [each.seconds for each in arrivals if each.seconds > 4]  # once all are connected
        gaps.append(np.diff([*times, video.STOPPED_AT]).max())
    yield "the others' longest gap, s", row(max(gaps), _FRAME_SECONDS, _A_FRAME)


def event_cost(folder: Path) -> Rows:
    cost = events.events_of_a_file(folder)
    on_events = 1000 * cost.seconds_on_events / cost.frames
    whole = 1000 * cost.seconds / cost.frames
    yield "a line and a zone, ms a frame", row(on_events, whole, "a frame's whole time")


def delivery(folder: Path) -> Rows:
    delays = [
        heard - datetime.fromisoformat(event["utc"]).timestamp()
        for heard, event in events.crossings(events.twelve_crossings(folder))
    ]
    yield "from a crossing to its message, s", row(np.median(delays), _FRAME_SECONDS, _A_FRAME)
    yield "the same at worst, s", row(max(delays), _FRAME_SECONDS, _A_FRAME)
    own_folder = folder / "outage"  # so that its outbox starts empty
    own_folder.mkdir()
    outage = events.receivers_are_down(own_folder)
    yield "with the receivers down, fps", row(outage.fps_meanwhile, outage.usual_fps, "before")


def eight_cameras(folder: Path) -> Rows:
    soak = events.eight_cameras(folder)
    fps = np.append(soak.steady_fps, soak.restarted_fps)
    yield "the slowest in any tenth, fps", row(fps.min(), float(np.median(fps)), "the median")


def server(folder: Path) -> Rows:
    served = serving.steady_load_and_overload(folder)
    yield "requests a second", row(served.server_rate, served.loop_rate, "a plain loop")
    worst = 1000 * max(served.health_seconds)
    yield "/health under overload, worst ms", row(worst, 1000 / served.server_rate, "one request")


def report(folder: Path) -> Rows:
    results = processes.ten_hours_of_results(folder / "r.jsonl")
    parsing = processes.measured("for line in open(sys.argv[1]): json.loads(line)", results)
    whole = processes.report(results, folder / "out")
    yield "900,000 lines, s", row(whole.seconds, parsing.seconds, "json.loads on each line")


def kinds(folder: Path) -> Rows:
    """It needs `jnn-export kinds` first."""
    first = processes.first_result_by_kind()
    with Detector() as detector:
        query = detector.describe("a cardboard box")
        photo = setting.SAMPLES / "scene.png"
        later = 1 / best_rates(search=lambda: [detector.detect(photo, query)])["search"]
    yield "a new process's first result, s", row(first.seconds, later, "a later search")


PARTS = {
    part.__name__: part
    for part in (
        files,
        new_object,
        cameras,
        event_cost,
        delivery,
        eight_cameras,
        server,
        report,
        kinds,
    )
}


@click.command(cls=Command, help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@setting.out_option
def main(parts: tuple[str, ...], out: Path) -> None:
    tables = {}
    for name in parts or [name for name in PARTS if name != "eight_cameras"]:
        with tempfile.TemporaryDirectory() as folder:
            try:
                tables[name] = dict(PARTS[name](Path(folder)))
            except pytest.skip.Exception as reason:
                click.echo(f"{name} is left out: {reason}", err=True)
    setting.report(out / ".".join(["timings", *parts, "json"]), tables)


if __name__ == "__main__":
    main()
