"""A recognizer: the frame is embedded once, and then matched with each example."""

from typing import TYPE_CHECKING

import numpy as np

from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.rows import Floats
from jnn_deploy.methods.base import Bound, Method, Ranges

if TYPE_CHECKING:
    from jnn_deploy.engines.contract import Engine


class Pairs(Method):
    @property
    def queries_a_run(self) -> int:
        return max(1, min(256, (48 << 20) // self.manifest.cache_bytes))

    def axis_ranges(self, role: str, frames: int, queries: int) -> Ranges:
        ranges = super().axis_ranges(role, frames, queries)
        return ranges | ({"queries": (1, queries, queries)} if role == "match" else {})

    def forward(self, engine: "Engine", frames: Pixels, bound: Bound) -> Floats:
        features = engine.run("frame", {self.manifest.frame_input.name: frames})
        runs = [engine.run("match", features | chunk.tensors) for chunk in bound.chunks]
        return np.concatenate([outputs["scores"] for outputs in runs], 1)

    def scores(self, output: Floats) -> Floats:
        return output
