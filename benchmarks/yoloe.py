"""A whole search with 16 queries, beside YOLOE-26n's network alone on ONNX Runtime in FP32.

Ultralytics is under the AGPL, so no extra installs it: pip install ultralytics. The network has
random weights, which change nothing of its time, and 16 prompts folded into its head.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks import sets, setting
from jnn_deploy import Detector
from jnn_deploy._support.machine import default_threads
from jnn_deploy._support.telemetry import import_onnxruntime
from jnn_deploy.cli.common import Command
from jnn_deploy.imaging.images import to_picture

_NETWORKS = ("yoloe-26n-seg", "yoloe-26n")  # as its weights are published, and without masks
_QUERIES = 16
_PROMPT_WIDTH = 512
# Its input's height and width, and our `min_size` that matches that.
_SIZES = {"1080p": ((1088, 1920), None), "640 px": ((384, 640), 72)}


def network(name: str, shape: tuple[int, int], folder: Path) -> Callable[[], object]:
    os.environ["YOLO_OFFLINE"] = "true"
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    from ultralytics import YOLOE

    model = YOLOE(f"{name}.yaml")
    names = [str(number) for number in range(_QUERIES)]
    model.set_classes(names, torch.randn(1, _QUERIES, _PROMPT_WIDTH))
    model.model.pt_path = str(folder / f"{name}.pt")  # it exports beside that
    exported = model.export(format="onnx", imgsz=shape, simplify=False, verbose=False)

    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = default_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # as ours do
    session = ort.InferenceSession(exported, options, ["CPUExecutionProvider"])
    pixels = np.random.default_rng(0).random((1, 3, *shape), np.float32)
    return partial(session.run, None, {"images": pixels})


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@setting.runs_option
@setting.out_option
def main(data: Path, runs: int, out: Path) -> None:
    signs, broadcast = (sets.trial(data, name, 4) for name in ("signs", "broadcast"))
    queries = [*signs.queries, *broadcast.queries][:_QUERIES]
    frame = np.array(to_picture(signs.scenes[1].image).resize(setting.HD))
    rows = {}
    with tempfile.TemporaryDirectory() as folder, Detector(device="cpu") as finder:
        for name, (shape, min_size) in _SIZES.items():
            search = finder.bind(queries, min_size=min_size, exclusive=True)
            calls = {each: network(each, shape, Path(folder)) for each in _NETWORKS}
            ms = setting.medians(calls | {"ours": partial(search, frame)}, runs)
            rows[name] = {f"{each}, ms": round(time, 1) for each, time in ms.items()}
            rows[name] |= {f"x {each}": round(ms[each] / ms["ours"], 2) for each in _NETWORKS}
    setting.report(out / "yoloe.json", {"size": rows})


if __name__ == "__main__":
    main()
