"""The whole of jnn-export --standalone: build the graph, compare it with `Detector`, write it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from jnn_deploy.detections import Detections
from jnn_deploy.detector import Detector
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.errors import JnnError
from jnn_deploy.export.standalone.builder import Builder, Value
from jnn_deploy.export.standalone.ops import GraphOps
from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.images import to_pixels
from jnn_deploy.methods import method_of
from jnn_deploy.methods.limits import SIZE_SLACK
from jnn_deploy.optimize.graph import IR_VERSION, OPSET
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query, listed
from jnn_deploy.search.bound import BoundSearch

DEFAULT_MAX_DET = 300
_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_AGREEING = 0.9  # the share of boxes that must match: a crop may differ by a grey level
_MANY = 20  # boxes: a longer list may have been cut, so its last ones are not compared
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
    wanted = method_of(bundle.manifest).match
    others = [query.name for query in queries if query.match not in ("appearance", wanted)]
    if any(query.match == "instance" for query in queries):
        raise JnnError("a standalone graph cannot match by instance", "use jnn-serve or --triton")
    if others:
        raise JnnError(
            f"a standalone graph holds one model, and the query {others[0]} needs another",
            "give the model that it needs, such as: jnn-export kinds --standalone",
        )
    with Detector(CpuEngine(OnnxRuntime(bundle, "fp32", default_threads()))) as detector:
        bound = detector.bind_ids(dict(enumerate(listed(queries))), search)
        content = _graph(bundle, bound, size, precision).SerializeToString()
        distances = _compared(content, bound, size)
        if not distances:  # nothing passes the user's limits, so compare a graph that has none
            lax = [replace(query, conf=0.0) for query in queries]
            bound = detector.bind(lax, exclusive=search.exclusive, max_det=DEFAULT_MAX_DET)
            unlimited = _graph(bundle, bound, size, precision).SerializeToString()
            distances = _compared(unlimited, bound, size)
        say(_verdict(distances, exact=precision == "fp32"))
    write_whole(path, content)


def _graph(bundle: Bundle, bound: BoundSearch, size: tuple[int, int], precision: str) -> ModelProto:
    new = Builder(bundle, precision)
    search = bound.options
    (rows,), ids = bound.traced(GraphOps(new, bundle.manifest, size))
    most = search.max_det or DEFAULT_MAX_DET
    outputs = _outputs(new, rows, _within_limits(rows, search), ids, most)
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
    names = list(bound.names.values())
    # The second form is for hosts that have no JSON parser.
    facts = {"names": json.dumps(names), **{f"name.{n}": name for n, name in enumerate(names)}}
    helper.set_model_props(model, facts)
    return model


def _within_limits(rows: Value, search: Search) -> Value:
    x, y, w, h = rows.part(1, row.POSE.start).columns(4)
    size = w.op("Max", h)
    large_enough = size * SIZE_SLACK >= (search.min_size or 0)
    too_large = size > (search.max_size or 1e9) * SIZE_SLACK
    fits = large_enough & ~too_large
    for x1, y1, x2, y2 in search.ignore:
        fits = fits & ~((x >= x1) & (x < x2) & (y >= y1) & (y < y2))
    return fits


def _outputs(
    new: Builder, rows: Value, kept: Value, ids: np.ndarray, most: int
) -> dict[str, Value]:
    """Padded with zeros, and with -1 for a class."""
    logits = new.concat([kept.where(rows.take(row.LOGIT, 1), row.DEAD), np.full(most, row.DEAD)])
    logit, order = new.top(logits, most)
    real = logit > row.ALIVE
    rows = real.axis(1).where(new.concat([rows, np.zeros((most, row.WIDTH))]).take(order), 0)
    query = rows.take(row.QUERY, 1).to(np.int64)
    return {
        "xyxy": rows.part(1, 0, 4),
        "confidence": rows.take(row.SCORE, 1),
        "class_id": real.where(new.value(ids).take(query), -1).to(np.int32),
        "corners": _corners(new, rows),
        "count": real.to(np.float32).reduce("Sum", 0, keep=True).to(np.int32),
    }


def _corners(new: Builder, rows: Value) -> Value:
    """[rows, 4, 2], as `poses.corners` gives them."""
    columns = (column.axis(1) for column in rows.part(1, row.POSE.start).columns(9))
    x, y, w, h, angle, shear, taper_x, taper_y, variant = columns
    mirroring = variant.op("Mod", 2, fmod=1) * -2 + 1  # -1 for an odd variant, and else 1
    right = mirroring * _CORNERS[:, 0]
    below = _CORNERS[:, 1]
    shear = shear * (w * h).op("Sqrt")
    across = w * right * (taper_x * below + 1) + shear * below
    down = h * below * (taper_y * right + 1) + shear * right
    cos = angle.op("Cos")
    sin = angle.op("Sin")
    return new.stack([x + across * cos + down * sin, y - across * sin + down * cos])


def _compared(content: bytes, bound: BoundSearch, size: tuple[int, int]) -> list[float]:
    """The distances between the graph's boxes and those of `bound`, both ways, on test frames."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
    conf = np.array(list(bound.conf.values()))
    distances = []
    for picture in _test_pictures(list(bound.queries.values()), size):
        frame = to_pixels(picture)
        xyxy, confidence, class_id, _, (count,) = session.run(None, {"frame": frame})
        from_graph = Detections(xyxy[:count], confidence[:count], class_id[:count], [""] * count)
        from_detector = bound(frame)
        distances += _distances(from_graph, from_detector, conf)
        distances += _distances(from_detector, from_graph, conf)
    return distances


def _test_pictures(queries: Sequence[Query], size: tuple[int, int]) -> list[Image.Image]:
    """Coloured blocks, alone and with up to three of the examples pasted in."""
    width, height = size
    blocks = Image.fromarray(probe_pictures()[0]).resize(size)
    pasted = blocks.copy()
    side = max(8, min(size) // 3)
    with_pictures = [query for query in queries if query.pictures]
    for number, query in enumerate(with_pictures[:3]):
        example = query.pictures[0].copy()
        example.thumbnail((side, side))
        pasted.paste(example, ((3 * number + 1) * width // 10, height // 3))
    return [blocks, pasted]


def _distances(found: Detections, others: Detections, conf: np.ndarray) -> list[float]:
    """From each box that is clearly over its threshold, and not the last, to the nearest other."""
    least = conf[found.class_id]
    if len(found) > _MANY:
        least = np.maximum(least, found.confidence.min())
    clear = found[found.confidence > least + _CLEARLY * np.minimum(1, 10 * least)]
    return [
        np.abs(others.xyxy[others.class_id == query] - box).max(1).min(initial=np.inf)
        for box, query in zip(clear.xyxy, clear.class_id, strict=True)
    ]


def _verdict(distances: list[float], exact: bool) -> str:
    close = sum(distance <= 1 for distance in distances)
    report = f"{close} of {len(distances)} boxes on two test frames are matched within 1 px"
    if exact and (not distances or close < _AGREEING * len(distances)):
        raise JnnError(
            f"the standalone graph differs from Detector ({report})", "nothing was written"
        )
    worst = f" (at most {max(distances):.2g} px)" if distances and close == len(distances) else ""
    return f"Parity with Detector: {report}{worst}"
