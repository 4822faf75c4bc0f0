"""A test engine whose right answers are known: it finds the cells that have its query's colour."""

import time

import numpy as np

from jnn_deploy import Detector, Query
from jnn_deploy.bundle.manifest import Graph, Manifest, Tensor
from jnn_deploy.engines.base import CpuBackend
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.imaging.inputs import ImageInput

COLOURS = {"red": (0, 0, 220), "green": (0, 220, 0), "blue": (220, 0, 0)}  # in BGR


def _tensor(name, dtype, *shape):
    return Tensor(name, dtype, shape, ("",) * len(shape))


class Spots(CpuBackend):
    """A 4x4 grid. Each box is one cell."""

    name = "spots"
    version = "1"
    threads = 1
    _colour = _tensor("colour", "float32", "queries", 3)
    manifest = Manifest(
        task="detector",
        family="spots",
        settings={},
        frame_input=ImageInput("frames", ((32, 32),), filter="bilinear"),
        query_inputs=(ImageInput("query", ((1, 1),)),),
        stride=8,
        graphs={
            "query": Graph(
                "q",
                (_tensor("query", "uint8", "queries", 1, 1, 3),),
                (_colour, _tensor("anchors", "float32", "queries", 1, 2)),
            ),
            "frame": Graph(
                "f",
                (_tensor("frames", "uint8", "frames", 32, 32, 3), _colour),
                (_tensor("head", "float32", "frames", "queries", 1, 5, 4, 4),),
            ),
        },
    )

    def __init__(self, seconds=0.0, precision="fp32"):
        self.seconds = seconds
        self.precision = precision

    def run(self, role, feeds, one_core=False):
        if role == "query":
            colours = feeds["query"][:, 0, 0].astype(np.float32)
            return [colours, np.ones((len(colours), 1, 2), np.float32)]
        if self.seconds:
            time.sleep(self.seconds)
        cells = feeds["frames"][:, None, 4::8, 4::8].astype(np.float32)
        distance = np.abs(cells - feeds["colour"][:, None, None]).max(-1)
        head = np.zeros((*distance.shape[:2], 1, 5, 4, 4), np.float32)
        head[:, :, 0, 4] = (60 - distance) / 10
        return [head]


def detector(seconds=0.0, precision="fp32"):
    return Detector(CpuEngine(Spots(seconds, precision)))


def query(name, conf=None):
    return Query.of(np.full((4, 4, 3), COLOURS[name], np.uint8), name, conf)


def frame(size=(64, 64), **cells):
    """Grey, with each named colour in its (column, row)."""
    width, height = size
    pixels = np.full((height, width, 3), 110, np.uint8)
    for name, (x, y) in cells.items():
        rows = slice(y * height // 4, (y + 1) * height // 4)
        columns = slice(x * width // 4, (x + 1) * width // 4)
        pixels[rows, columns] = COLOURS[name]
    return pixels
