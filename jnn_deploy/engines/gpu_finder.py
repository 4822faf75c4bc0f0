"""GPU steps for the finder. `finder/cpu.py` has the same stages.

A captured graph has a fixed number of crops. The header says how many a frame wanted, so that the
engine can search it again with more room.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jnn_deploy.bundle.manifest import MAX_CROPS
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.pyramid import PANEL, Pyramid
from jnn_deploy.cuda.resize import SOURCE
from jnn_deploy.cuda.rows import ROW, RowLists, Rule
from jnn_deploy.engines.base import GpuBackend
from jnn_deploy.engines.contract import Bound
from jnn_deploy.engines.finder import places
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.engines.finder.sheets import sheets_for
from jnn_deploy.engines.gpu_networks import Networks
from jnn_deploy.engines.gpu_step import Slot, Step
from jnn_deploy.engines.search import Search
from jnn_deploy.imaging import rows as row
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.views import region_of

_PEAK_ROOM = 16 * places.MAX_PEAKS  # for one run of the joint
_FINAL, _SPOTS, _AGAIN, _THINGS = range(4)  # the lists, each with a count for each frame


class VerifierStep(Step):
    """The verifier alone, at up to `room` given spots in each frame."""

    def __init__(
        self,
        backend: GpuBackend,
        networks: Networks,
        shapes: Sequence[tuple[int, ...]],
        bound: Bound,
        search: Search,
        room: int,
        given: bool = True,
    ) -> None:
        super().__init__(backend, len(shapes))
        assert bound.bank
        arena, bank = self.arena, bound.bank
        self._bank, self._exclusive, self.room = bank, search.exclusive, room
        self._regions = [region_of(search.roi, shape[1], shape[0]) for shape in shapes]
        examples, self._traits = len(bank.traits), arena.upload(bank.traits)
        self._crops, self._rivals = min(room, MAX_CROPS), min(bank.spec.rivals, examples)
        sizes = {"crops": self._crops, "queries": examples, "pairs": self._crops * self._rivals}
        self._crop, self._compare = (networks.get(role, **sizes) for role in ("crop", "compare"))
        self._things = RowLists(arena, 1, room * self._rivals)
        self._final = RowLists(arena, self.frames, room * self._rivals)
        fields: list[Any] = [("spots", ROW, (self.frames, room * given)), ("iou", "f4")]
        fields += [("conf", "f4", (bound.queries,)), ("counts", "i4", (4, self.frames))]
        self._layout: Any = np.dtype(fields)
        self.make_slots(self._layout, self.frames * self._final.capacity)
        self._pyramids = {
            slot: [Pyramid(arena, *each) for each in zip(shapes, self._regions, strict=True)]
            for slot in self.slots
        }
        self._given = [0] * self.frames

    def set_spots(self, slot: Slot, spots: Sequence[Spots]) -> None:
        self._given = [len(each) for each in spots]
        for index, (each, region) in enumerate(zip(spots, self._regions, strict=True)):
            columns = slot.control["own"]["spots"]["columns"][0, index, : len(each)]
            columns[:, row.POSE] = each[:, places.WINDOW] - (*region[:2], 0, 0, 0)
            columns[:, row.EXAMPLE] = each[:, places.EXAMPLE]

    def first_counts(self, slot: Slot) -> np.ndarray:
        return np.outer(np.arange(4) == _SPOTS, self._given)

    def queue_kernels(self, slot: Slot, sources: DeviceArray, control: DeviceArray) -> None:
        self._block = control
        for index, pyramid in enumerate(self._pyramids[slot]):
            pyramid.queue(sources.after(index * SOURCE.itemsize))
            spots, count = self._queue_spots(slot, index, pyramid)
            things = self._count(_THINGS, index)
            self._verify(pyramid, spots, count, self._things, things, last=True)
            self._things.suppress(things, Rule.SAME_SIDE, self._field("iou"), self._things.capacity)
            self._judge(index, things)
        rule, counts = Rule.ANY_SIDE if self._exclusive else Rule.NEVER, self._count(_FINAL, 0)
        self._final.suppress(counts, rule, self._field("iou"), self._final.capacity)
        self._final.merge(counts, slot.results, self.frames)

    def _queue_spots(
        self, slot: Slot, index: int, pyramid: Pyramid
    ) -> tuple[DeviceArray, DeviceArray]:
        """The spots for the verifier's last look, and their count."""
        return self._block.after(index * self.room * ROW.itemsize), self._count(_SPOTS, index)

    def _field(self, name: str) -> DeviceArray:
        return self._block.after(self._layout.fields[name][1])

    def _count(self, kind: int, index: int) -> DeviceArray:
        return self._field("counts").after(4 * (kind * self.frames + index))

    def _verify(
        self,
        pyramid: Pyramid,
        spots: DeviceArray,
        count: DeviceArray,
        out: RowLists,
        out_count: DeviceArray,
        last: bool,
    ) -> None:
        bank, crop, compare, crops = self._bank, self._crop, self._compare, self._crops
        pairs = compare.inputs["pair_crops"], compare.inputs["pair_examples"]
        for first in range(0, self.room, crops):
            widening = bank.spec.crop / bank.spec.window
            pyramid.queue_crops(spots, count, first, widening, crop.inputs["crops"])
            crop.queue(bank.tensors)
            arrays = spots, count, crop.outputs["likeness"], self._traits, *pairs
            sizes = first, crops, len(bank.traits), self._rivals
            self.arena.for_each("candidates", crops, *arrays, *sizes)
            compare.queue(bank.tensors | crop.outputs)
            answers = spots, count, compare.outputs["answers"], pairs[1], self._traits
            target = out.rows, out_count, out.capacity
            settings = first, crops, self._rivals, last, float(bank.spec.second_look)
            self.arena.for_each("take_answers", crops, *answers, *target, *settings)

    def _judge(self, index: int, count: DeviceArray) -> None:
        final, spec = self._final, self._bank.spec
        target = final.rows.after(index * final.capacity * ROW.itemsize)
        arrays = self._things.rows, count, self._field("conf"), target, self._count(_FINAL, index)
        settings = self._exclusive, *self._regions[index], float(spec.gain), float(spec.offset)
        self.arena.for_each("judge", self._things.capacity, *arrays, final.capacity, *settings)


class FinderStep(VerifierStep):
    """A whole search, of up to `room` places in each frame."""

    def __init__(
        self,
        backend: GpuBackend,
        networks: Networks,
        shapes: Sequence[tuple[int, ...]],
        bound: Bound,
        search: Search,
        room: int,
    ) -> None:
        super().__init__(backend, networks, shapes, bound, search, room, given=False)
        arena, bank = self.arena, self._bank
        tables = [[arena.upload(each.table) for each in head] for head in bank.templates]
        self._sheets = []
        for shape in shapes:
            planned = []
            for sheet in sheets_for(bank.spec, shape, search):
                scout = networks.get("frame", width=sheet.size[0], height=sheet.size[1])
                joints = []
                for head in sheet.heads:
                    cells = scout.outputs[f"cells{head}"]
                    grid = {"rows": cells.shape[2], "columns": cells.shape[3]}
                    for each, table in zip(bank.templates[head], tables[head], strict=True):
                        joint = networks.get("joint", templates=len(each.table), **grid)
                        joints.append(
                            (joint, {"cells": cells, "templates": each.kernels}, table, head)
                        )
                planned.append((arena.upload(np.array(list(sheet.panels), PANEL)), scout, joints))
            self._sheets.append(planned)
        ignored = np.reshape(search.ignore, (-1, 4))
        self._ignored = [arena.upload((ignored - r[:2] * 2).astype("f4")) for r in self._regions]
        self._limits = arena.upload(np.array([places.SAME_PLACE, places.SAME_THING], np.float32))
        self._spots, self._again = RowLists(arena, 1, _PEAK_ROOM), RowLists(arena, 1, room)

    def copies(self, slot: Slot) -> list[GpuFrame]:
        """The frames as they were searched, whatever their owners have done with them since."""
        return [GpuFrame.of(pyramid.frame, "rgb") for pyramid in self._pyramids[slot]]

    def _queue_spots(
        self, slot: Slot, index: int, pyramid: Pyramid
    ) -> tuple[DeviceArray, DeviceArray]:
        spec, spots, count = self._bank.spec, self._spots, self._count(_SPOTS, index)
        self._scout(index, pyramid, count)
        spots.suppress(count, Rule.SAME_PLACE, self._limits, places.MAX_PEAKS)
        wanted, one = slot.results.after(8 * index + 4), (1, 1, 1)
        budget = self.room, spec.least_places, spec.own_places, float(spec.sure)
        self.arena.launch("worth_a_look", one, one, spots.rows, count, wanted, *budget)
        again = self._count(_AGAIN, index)
        self._verify(pyramid, spots.rows, count, self._again, again, last=False)
        self._again.suppress(again, Rule.SAME_PLACE, self._limits.after(4), self.room)
        return self._again.rows, again

    def _scout(self, index: int, pyramid: Pyramid, count: DeviceArray) -> None:
        spec, spots, ignored, order = self._bank.spec, self._spots, self._ignored[index], 0
        for panels, scout, joints in self._sheets[index]:
            pyramid.queue_sheet(panels, scout.inputs["frames"])
            scout.queue({})
            for joint, feeds, table, head in joints:
                joint.queue(feeds)
                logits = joint.outputs["logits"]
                arrays = logits, table, panels, ignored, spots.rows, count, spots.capacity
                sizes = *logits.shape, len(spec.sizes), spec.strides[head], panels.shape[0]
                rest = ignored.shape[0], np.uint32(order % 2**32), float(spec.floor)
                self.arena.for_each("peaks", math.prod(logits.shape), *arrays, *sizes, *rest)
                spots.trim(count, places.MAX_PEAKS)
                order += math.prod(logits.shape)
