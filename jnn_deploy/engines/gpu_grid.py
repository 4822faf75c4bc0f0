"""A GPU step for the models whose one network gives a grid of boxes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import cast

import numpy as np

from jnn_deploy.cuda.boxes import Boxes, upload_mappings
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.resize import Resize
from jnn_deploy.engines.base import GpuBackend
from jnn_deploy.engines.contract import Bound
from jnn_deploy.engines.gpu_networks import Networks
from jnn_deploy.engines.gpu_step import Slot, Step
from jnn_deploy.imaging.views import View, batches


class GridStep(Step):
    def __init__(
        self,
        backend: GpuBackend,
        networks: Networks,
        views: Sequence[View],
        bound: Bound,
        exclusive: bool,
    ) -> None:
        super().__init__(backend, views[-1].frame + 1)
        arena, manifest, self._bound = self.arena, backend.manifest, bound
        self._groups = []
        cells: Counter[int] = Counter()
        for group in batches(views, backend.max_batch):
            width, height = group[0].at.size
            sizes = {"frames": len(group), "width": width, "height": height}
            runs = [networks.get("frame", queries=len(c.owners), **sizes) for c in bound.chunks]
            resize = Resize(arena, group, manifest.frame_input)
            self._groups.append((resize, upload_mappings(arena, group, manifest.stride), runs))
            for view in group:
                cells[view.frame] += math.prod(runs[0].outputs["head"].shape[2:]) // 5
        self._owners = [arena.upload(chunk.owners) for chunk in bound.chunks]
        self._scratch = arena.empty((max(group[0].scratch_bytes for group in self._groups),), "u1")
        examples = np.bincount(np.concatenate([chunk.owners[:, 0] for chunk in bound.chunks]))
        most = max(cells.values()) * int(examples.sum() if exclusive else examples.max())
        self._boxes = Boxes(arena, self.frames, bound.queries, exclusive, most)
        self.make_slots(self._boxes.control, self._boxes.most_rows)

    def queue_kernels(self, slot: Slot, sources: DeviceArray, control: DeviceArray) -> None:
        name = self.backend.manifest.frame_input.name
        for resize, mappings, runs in self._groups:
            pixels = runs[0].inputs[name]
            resize.queue(sources, self._scratch, pixels)
            for network, chunk, owners in zip(runs, self._bound.chunks, self._owners, strict=True):
                network.queue(chunk.tensors | ({} if network is runs[0] else {name: pixels}))
                anchors = cast(DeviceArray, chunk.tensors["anchors"])
                self._boxes.queue_decode(
                    network.outputs["head"], anchors, owners, mappings, control
                )
        self._boxes.queue_select(control, slot.results)
