"""A recognizer whose right answers are known, and a model for kinds that proposes given boxes."""

import numpy as np

from jnn_deploy.bundle import open_bundle
from jnn_deploy.bundle.manifest import Graph, Manifest, Tensor
from jnn_deploy.engines.base import CpuBackend
from jnn_deploy.engines.contract import Handle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.inputs import ImageInput


def _tensor(name, *shape, dtype="float32"):
    return Tensor(name, dtype, shape, ("",) * len(shape))


def logit(distance):
    """For two pictures whose mean colours differ by at most this much in each channel."""
    return 4 - distance / 10


class Hues(CpuBackend):
    name = "hues"
    version = "1"
    threads = 1
    precision = "fp32"
    _wanted = _tensor("wanted", "queries", 3)
    _seen = _tensor("seen", "frames", 3)
    manifest = Manifest(
        task="recognizer",
        family="hues",
        method="pairs",
        settings={},
        frame_input=ImageInput("frames", ((8, 8),), filter="bilinear"),
        query_inputs=(ImageInput("query", ((8, 8),), filter="bilinear"),),
        graphs={
            "query": Graph("q", (_tensor("query", "queries", 8, 8, 3, dtype="uint8"),), (_wanted,)),
            "frame": Graph("f", (_tensor("frames", "frames", 8, 8, 3, dtype="uint8"),), (_seen,)),
            "match": Graph("m", (_seen, _wanted), (_tensor("scores", "frames", "queries"),)),
        },
    )

    def __init__(self):
        self.crops = 0

    def run(self, role, feeds, one_core=False):
        if role == "match":
            distance = np.abs(feeds["seen"][:, None] - feeds["wanted"]).max(-1)
            return [1 / (1 + np.exp(-logit(distance)))]
        (pictures,) = feeds.values()
        self.crops += len(pictures) * (role == "frame")
        return [pictures.mean((1, 2), dtype=np.float32)]


def proposing(kinds_folder, boxes, logits):
    """Every query gets these boxes, in any frame, if they pass its threshold."""
    engine = CpuEngine(OnnxRuntime(open_bundle(kinds_folder / "det.json"), "fp32", 1))

    def submit(frames, bound, job, stream=None):
        queries = np.repeat(range(1 if job.search.exclusive else bound.queries), len(boxes))
        repeats = len(queries) // len(boxes)
        every_box = np.tile(np.float32(boxes), (repeats, 1))
        rows = row.make_rows(every_box, np.tile(np.float32(logits), repeats), queries, 0 * queries)
        return Handle([rows[rows[:, row.SCORE] > job.conf[queries]] for _ in frames])

    engine.submit = submit
    return engine
