"""The whole of jnn-export --standalone: build the graph, compare it with `Detector`, write it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper
from PIL import Image

from jnn_deploy._support.files import write_whole
from jnn_deploy._support.machine import default_threads
from jnn_deploy._support.progress import Say
from jnn_deploy._support.telemetry import import_onnxruntime
from jnn_deploy.bundle import Bundle
from jnn_deploy.bundle.probe import probe_pictures
from jnn_deploy.detector import Detector
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.engines.search import SIZE_SLACK, Search
from jnn_deploy.errors import JnnError
from jnn_deploy.export.standalone.builder import Builder, Value
from jnn_deploy.export.standalone.finder import FinderGraph
from jnn_deploy.export.standalone.grid import grid_rows
from jnn_deploy.imaging.images import to_pixels
from jnn_deploy.imaging.views import region_of
from jnn_deploy.optimize.graph import IR_VERSION, OPSET
from jnn_deploy.query import Query, names_of

DEFAULT_MAX_DET = 300
_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_CLEARLY = 0.03  # over its threshold: rounding may tip a box that is closer


def write_standalone(
    bundle: Bundle,
    queries: Sequence[Query],
    size: tuple[int, int],
    options: Mapping[str, Any],
    precision: str,
    path: Path,
    say: Say,
) -> None:
    search = Search.of({"max_det": DEFAULT_MAX_DET, **options})
    for name in ("tile", "refine"):
        if getattr(search, name):
            raise JnnError(f"a standalone graph cannot honour --{name}", "leave it out")
    if bundle.manifest.task != "detector":
        raise JnnError(f"{bundle.path} is a recognizer", "give --standalone a detector")
    with Detector(CpuEngine(OnnxRuntime(bundle, "fp32", default_threads()))) as detector:
        content = _graph(
            bundle, detector, tuple(queries), size, search, precision
        ).SerializeToString()
        say(_parity(content, detector, queries, size, search, exact=precision == "fp32"))
    write_whole(path, content)


def _graph(
    bundle: Bundle,
    detector: Detector,
    queries: tuple[Query, ...],
    size: tuple[int, int],
    search: Search,
    precision: str,
) -> ModelProto:
    detector._submit([], queries, search)
    binding, job = detector._job(queries, search)
    new, (left, top, right, bottom) = Builder(bundle, precision), region_of(search.roi, *size)
    frame = Value(new, "frame", np.uint8).to(np.float32)
    bgr = frame.part(0, top, bottom).part(1, left, right)
    rgb = bgr @ np.eye(3)[::-1]  # a Gather of single values takes several times as long
    if binding.bound.bank:
        rows, kept = FinderGraph(new, rgb, size, binding.bound.bank, job).rows()
    else:
        rows, kept = grid_rows(new, rgb, size, bundle.manifest, binding.bound, job)
    most = search.max_det or DEFAULT_MAX_DET
    outputs = _outputs(new, rows, kept & _within_limits(rows, search), binding.order, most)
    shapes = {
        "xyxy": [most, 4],
        "confidence": [most],
        "class_id": [most],
        "corners": [most, 4, 2],
        "count": [1],
    }
    described = []
    for name, value in outputs.items():
        new.nodes.append(helper.make_node("Identity", [value.name], [name]))
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
        described.append(helper.make_tensor_value_info(name, kind, shapes[name]))
    given = helper.make_tensor_value_info("frame", TensorProto.UINT8, [size[1], size[0], 3])
    used = {name for node in new.nodes for name in node.input}
    weights = [tensor for name, tensor in new.weights.items() if name in used]
    graph = helper.make_graph(new.nodes, "jnn-deploy", [given], described, weights)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    names = names_of(queries)
    # The second form is for hosts that have no JSON parser.
    facts = {"names": json.dumps(names), **{f"name.{n}": name for n, name in enumerate(names)}}
    helper.set_model_props(model, facts)
    return model


def _within_limits(rows: Value, search: Search) -> Value:
    x, y, w, h = rows.part(1, 6).columns(4)
    size = w.op("Max", h)
    fits = (size * SIZE_SLACK >= (search.min_size or 0)) & ~(
        size > (search.max_size or 1e9) * SIZE_SLACK
    )
    for x1, y1, x2, y2 in search.ignore:
        fits = fits & ~((x >= x1) & (x < x2) & (y >= y1) & (y < y2))
    return fits


def _outputs(
    new: Builder, rows: Value, kept: Value, ids: np.ndarray, most: int
) -> dict[str, Value]:
    """Padded with zeros, and with -1 for a class."""
    logits = new.concat([kept.where(rows.take(4, 1), -1e4), np.full(most, -1e4)])
    logit, order = new.top(logits, most)
    real = logit > -1e3
    rows = real.axis(1).where(new.concat([rows, np.zeros((most, 11))]).take(order), 0)
    x, y, w, h, angle = (column.axis(1) for column in rows.part(1, 6).columns(5))
    across, down, cos, sin = (
        w * _CORNERS[:, 0],
        h * _CORNERS[:, 1],
        angle.op("Cos"),
        angle.op("Sin"),
    )
    return {
        "xyxy": rows.part(1, 0, 4),
        "confidence": real.where(logit.op("Max", -80).op("Sigmoid"), 0),
        "class_id": real.where(new.value(ids).take(rows.take(5, 1).to(np.int64)), -1).to(np.int32),
        "corners": new.stack([x + across * cos + down * sin, y - across * sin + down * cos]),
        "count": real.to(np.float32).reduce("Sum", 0, keep=True).to(np.int32),
    }


def _parity(
    content: bytes,
    detector: Detector,
    queries: Sequence[Query],
    size: tuple[int, int],
    search: Search,
    exact: bool,
) -> str:
    """On coloured blocks, alone and with some of the examples pasted in."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 3
    session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
    blocks = Image.fromarray(probe_pictures()[0]).resize(size)
    pasted, side = blocks.copy(), max(8, min(size) // 3)
    for n, query in enumerate(queries[:3]):
        example = query.pictures[0].copy()
        example.thumbnail((side, side))
        pasted.paste(example, ((3 * n + 1) * size[0] // 10, size[1] // 3))
    default = detector.manifest.conf if search.conf is None else search.conf
    conf = np.array([default if query.conf is None else query.conf for query in queries])
    distances = []
    for frame in map(to_pixels, (blocks, pasted)):
        xyxy, _, class_id, _, _ = session.run(None, {"frame": frame})
        found = detector.detect(frame, queries, **vars(search))
        found = found[found.confidence > conf[found.class_id] + _CLEARLY]
        for box, query in zip(found.xyxy, found.class_id, strict=True):
            distances.append(np.abs(xyxy[class_id == query] - box).max(1).min(initial=np.inf))
    close = sum(distance <= 1 for distance in distances)
    report = f"{close} of its {len(distances)} boxes on two test frames are matched within 1 px"
    if exact and close < 0.5 * len(distances):
        raise JnnError(
            f"the standalone graph differs from Detector ({report})", "nothing was written"
        )
    worst = f" (at most {max(distances):.2g} px)" if distances and close == len(distances) else ""
    return f"Parity with Detector: {report}{worst}"
