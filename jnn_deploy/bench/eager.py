"""The model as its authors run it, and the steps from there to the engine."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.engines.torch import DTYPES
from jnn_deploy.imaging import postprocess
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.preprocess import prepare, prepare_all
from jnn_deploy.imaging.rows import Floats, Rows
from jnn_deploy.imaging.views import plan_views
from jnn_deploy.models.base import Model

Network = Callable[[Pixels], Floats]  # prepared frames to heads or scores, on the host


class Eager:
    """Both branches for every pair, with torch's defaults; Pillow's resize; NMS on the host."""

    def __init__(
        self, model: Model, examples: Sequence[Image.Image], device: str, precision: str = "fp32"
    ) -> None:
        self.manifest: Manifest = model.manifest()
        self._device, self._dtype, self._model = torch.device(device), DTYPES[precision], model
        self.model = self._placed(model)
        feeds = prepare_all(examples, model.query_inputs).values()
        self.queries = [torch.tensor(feed, device=self._device) for feed in feeds]
        with torch.inference_mode():
            self._branch = self.model.branch(self.queries)

    def network(self, frames: Pixels) -> Floats:
        if self.manifest.task == "detector":
            return self._call(lambda x: self.model(x, self.queries), frames)
        singles = [[x[n : n + 1] for x in self.queries] for n in range(len(self.queries[0]))]
        return self._call(lambda x: torch.cat([self.model(x, one) for one in singles], 1), frames)

    def features_cached(self, frames: Pixels) -> Floats:
        return self._call(lambda x: self.model.join(x, self._branch), frames)

    def joints_split(self) -> Network:
        stages: Any = self._placed(self._model.split())
        with torch.inference_mode():
            cache = stages.encode(self.queries)
        return lambda frames: self._call(lambda x: stages.match(stages.embed(x), cache), frames)

    def prepare(self, frames: Sequence[Pixels]) -> Pixels:
        return np.stack([prepare(frame, self.manifest.frame_input, "bgr") for frame in frames])

    def boxes(self, heads: Floats, frames: Sequence[Pixels], conf: float, iou: float) -> list[Rows]:
        """Each example counts as a query."""
        manifest, anchors = self.manifest, self._branch["anchors"].float().cpu().numpy()
        sizes = tuple((frame.shape[1], frame.shape[0]) for frame in frames)
        limits, owners = (
            np.full(len(anchors), conf, np.float32),
            np.arange(len(anchors))[:, None] * (1, 0),
        )
        decoded = (
            postprocess.decode(head, anchors, view.mapping(manifest.stride), limits, owners)
            for head, view in zip(
                heads, plan_views(sizes, manifest.frame_input, None, None), strict=True
            )
        )
        return [postprocess.select([rows], iou, exclusive=False) for rows in decoded]

    def _placed(self, module: Any) -> Any:
        same = (self._device.type, self._dtype) == ("cpu", torch.float32)
        return module if same else copy.deepcopy(module).to(self._device, self._dtype)

    def _call(self, function: Callable[[torch.Tensor], torch.Tensor], frames: Pixels) -> Floats:
        with torch.inference_mode():
            return function(torch.tensor(frames, device=self._device)).float().cpu().numpy()
