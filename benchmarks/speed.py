"""The finder at 1080p: a search at the defaults beside FP32, and tracking beside searching.

A search is of a road photo. Two clips pan and zoom over labelled photos, with a cut every 40
frames. In the third, one small object moves before a fixed camera.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import click

from benchmarks import following, sets, setting
from jnn_deploy import Detector, Query
from jnn_deploy.cli.common import Command
from jnn_deploy.imaging.images import Pixels, to_picture, to_pixels

_CLIP_SECONDS = 3.2
_CLIP_QUERIES = 12
_CLIP_RUNS = 3


def search_times(
    default: Detector, reference: Detector, frame: Pixels, queries: list[Query], runs: int
) -> dict[str, float]:
    detectors = {"ms": default, "ms in FP32": reference}
    calls = {name: partial(each.detect, frame, queries) for name, each in detectors.items()}
    ms = setting.medians(calls, runs)
    return {name: round(value, 1) for name, value in ms.items()} | {
        "x": round(ms["ms in FP32"] / ms["ms"], 2)
    }


def rate(detector: Detector, clip: Path, queries: list[Query], search_every: float | None) -> float:
    """Frames a second, with decoding."""
    began = time.perf_counter()
    results = detector.stream(clip, queries, end=_CLIP_SECONDS, search_every=search_every)
    return sum(1 for _ in results) / (time.perf_counter() - began)


def clip_rates(detector: Detector, clip: Path, queries: list[Query]) -> dict[str, float]:
    searching = rate(detector, clip, queries, search_every=0)
    rates = sorted(rate(detector, clip, queries, search_every=None) for _ in range(_CLIP_RUNS))
    tracking = rates[_CLIP_RUNS // 2]
    return {
        "fps": round(tracking, 1),
        "fps, search_every=0": round(searching, 1),
        "x": round(tracking / searching, 1),
    }


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@setting.runs_option
@setting.out_option
def main(data: Path, runs: int, out: Path) -> None:
    signs = sets.trial(data, "signs", 4)
    broadcast = sets.trial(data, "broadcast", 4)
    queries = [*signs.queries, *broadcast.queries]
    frame = to_pixels(to_picture(signs.scenes[1].image).resize(setting.HD))
    searches = {}
    clips = {}
    with Detector(device="cpu") as default, Detector(device="cpu", precision="fp32") as reference:
        for count in (1, 16):
            searches[str(count)] = search_times(default, reference, frame, queries[:count], runs)
        with tempfile.TemporaryDirectory() as folder:
            clip = Path(folder, "clip.mp4")
            for name, trial in {"signs": signs, "broadcast": broadcast}.items():
                following.write_clip(trial, clip)
                sought = [*trial.queries, *signs.queries][:_CLIP_QUERIES]
                clips[name] = clip_rates(default, clip, sought)
            following.write_fixed_clip(signs, clip)
            clips["fixed"] = clip_rates(default, clip, signs.queries)
        about = {"": {"engine": str(default.engine)}}
    setting.report(out / "speed.json", {"queries": searches, "clip": clips, "run": about})


if __name__ == "__main__":
    main()
