"""The GPU path, on frames that are already there: beside its peers, and in batches."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import setting
from benchmarks.peers import Network, Peers, Plain
from jnn_deploy import Detector, JnnError
from jnn_deploy.bench.timing import Call, take_turns
from jnn_deploy.cli.common import Command, say
from jnn_deploy.cuda.boxes import ROW_BYTES, Boxes, upload_mappings
from jnn_deploy.cuda.device import Device, DeviceArray, open_gpu
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.imaging.views import plan_views
from jnn_deploy.models.checkpoint import load_model
from jnn_deploy.models.darknet import ANCHORS
from jnn_deploy.training.objective import decode_boxes, iou

BATCH, CANDIDATES = 32, 50


def fastest(manifest: Path) -> Detector:
    """In FP16: TensorRT where it runs, and else torch under our CUDA graph."""
    try:
        export(manifest, Export(precision="fp16", max_batch=BATCH, trt=True), say)
        return Detector(manifest, "tensorrt", "fp16", "cuda")
    except JnnError as error:
        say(f"Using torch, because {error}")
        return Detector(manifest, "torch", "fp16", "cuda")


def torch_boxes(head: Tensor, anchors: Tensor) -> Any:
    """Decoding and NMS as one writes them in torch: the greedy pass is on the host."""
    scores = head[:, 4].sigmoid()
    scores, boxes = scores[(above := scores > 0.5)], decode_boxes(head, anchors)[above]
    boxes = boxes[scores.argsort(descending=True)]
    beats = (iou(boxes[:, None], boxes) >= 0.45).triu(1).cpu().numpy()
    stays = np.ones(len(beats), bool)
    for n, row in enumerate(beats):
        stays &= ~(row & stays[n])
    return boxes.cpu().numpy()[stays]


def peer_call(network: Network, frame: Tensor) -> Call:
    query = torch.rand(1, 3, 208, 208, device=frame.device)
    anchors = torch.tensor(ANCHORS, device=frame.device)

    @torch.no_grad()
    def call(_: int) -> Any:
        pixels = frame.permute(2, 0, 1)[None].flip(1) / 255
        pixels = F.interpolate(pixels, (416, 416), mode="bicubic", antialias=True).contiguous()
        head = torch.as_tensor(network(pixels, query), device=frame.device)
        return torch_boxes(head.reshape(5, 5, 13, 13), anchors)

    return call


def authors_detector(frame: Tensor, runs: int) -> setting.Rows:
    with setting.published("authors-detector") as path, fastest(path) as detector:
        model, device = load_model(path.with_name("ckpt.pt")).model, frame.device.type
        peers, half = Peers(model, path.parent, 1, device), Plain(model).to(device).half()
        makers: dict[str, Callable[[], Network]] = {
            "eager fp32": lambda: Plain(model).to(device),
            "eager fp16": lambda: lambda x, q: half(x.half(), q.half()).float(),
            "torch.compile fp16": partial(peers.compiled, torch.half),
            "ONNX Runtime fp32": peers.onnxruntime,
            "TensorRT fp16": peers.tensorrt,
        }
        query, calls = setting.queries(1), {}
        for name, make in makers.items():
            try:
                calls[name] = peer_call(make(), frame)
            except JnnError as error:
                say(f"{name} is left out: {error}")
        calls["jnn-deploy fp16"] = lambda _: detector.detect(frame, query)
        batched = f"jnn-deploy fp16, batch {BATCH}"
        calls[batched] = lambda _: detector.detect_batch([frame] * BATCH, query)
        times, engine = take_turns(calls, runs, warmup=6), str(detector.engine)
    rows: dict[str, Any] = {}
    for name, each in times.items():
        ms = each.p50 / (BATCH if name == batched else 1)
        rows[name] = {"p50 ms": each.p50, "p99 ms": each.p99, "frames a second": round(1000 / ms)}
        rows[name]["x eager"] = round(times["eager fp32"].p50 / ms, 2)
    rows[batched]["engine"] = engine
    return rows


def shipped_model(frame: Tensor, folder: Path, runs: int) -> setting.Rows:
    sought = setting.queries(40)
    with fastest(export(None, Export(folder, trt=False, force=True)).path) as detector:
        calls: dict[str, Call] = {
            "one stream, 40 queries": lambda _: detector.detect(frame, sought),
            "two streams, 10 queries": lambda _: detector.detect_batch([frame] * 2, sought[:10]),
        }
        times, engine = take_turns(calls, runs, warmup=6), str(detector.engine)
    return {n: {"p50 ms": t.p50, "p99 ms": t.p99, "engine": engine} for n, t in times.items()}


def decode_and_nms(gpu: Device, device: str, runs: int, repeats: int = 100) -> setting.Rows:
    """Ours is a graph of `repeats` steps, since it is never launched alone."""
    rng = np.random.default_rng(0)
    head = rng.normal(0, 0.5, (1, 1, 5, 5, 13, 13)).astype(np.float32)
    head[0, 0, :, 4] += np.where(rng.permutation(845) < CANDIDATES, 5, -5).reshape(5, 13, 13)
    anchors = np.array([ANCHORS], np.float32)
    with gpu.active():
        stream = gpu.stream()
        boxes = Boxes(gpu, stream, 1, 1, False, 845)
        views = plan_views((setting.HD,), ImageInput("frames", ((416, 416),)), None, None)
        settings = np.array([(0.45, [0.5], [0])], boxes.control)
        *inputs, fresh, control = (
            DeviceArray.upload(gpu, stream, x)
            for x in (head, anchors, np.zeros(1, np.int32), settings, settings)
        )
        mappings = upload_mappings(gpu, stream, views, 32)
        results = DeviceArray.empty(gpu, (boxes.header_bytes + 845 * ROW_BYTES,), "u1")

        def steps() -> None:
            for _ in range(repeats):
                gpu.copy(stream, control.pointer, fresh.pointer, fresh.nbytes)
                boxes.queue_decode(inputs[0], inputs[1], inputs[2], mappings, control.pointer)
                boxes.queue_select(control.pointer, results.pointer)

        steps()
        replay = gpu.capture(stream, steps)
        tensors = [torch.tensor(x, device=device) for x in (head[0, 0], anchors[0])]

        def ours(_: int) -> None:
            replay()
            gpu.wait(gpu.record(stream))

        times = take_turns({"ours": ours, "torch": lambda _: torch_boxes(*tensors)}, runs)
    micros = {"jnn-deploy": 1000 * times["ours"].p50 / repeats, "torch": 1000 * times["torch"].p50}
    return {
        name: {"microseconds a frame": round(each, 1), "x torch": round(micros["torch"] / each, 2)}
        for name, each in micros.items()
    }


@click.command(cls=Command, help=__doc__)
@click.option("--runs", default=200, help="Timed calls of each contender.")
@setting.out_option
def main(runs: int, out: Path) -> None:
    gpu, tables = open_gpu(), {}
    frame = torch.tensor(setting.frame(setting.HD), device="cuda")
    parts: dict[str, Callable[[], setting.Rows]] = {
        "decode and NMS": lambda: decode_and_nms(gpu, "cuda", runs),
        "shipped model, 1080p": lambda: shipped_model(frame, out / "shipped", runs),
        "authors' detector, 1080p": lambda: authors_detector(frame, runs),
    }
    for name, measure in parts.items():
        tables[name] = measure()
        setting.report(out / "gpu.json", tables)  # after each, so that a later fault loses none


if __name__ == "__main__":
    main()
