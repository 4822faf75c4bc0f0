"""The finder's cascade on any engine: proposals, coarse verification, then fine verification."""

from collections.abc import Iterator
from typing import Generic

import numpy as np
from msgspec import structs

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.geometry.suppression import Rule
from jnn_deploy.imaging.views import region_of
from jnn_deploy.methods.base import Job
from jnn_deploy.methods.finder import atlas
from jnn_deploy.methods.finder.bank import Bank
from jnn_deploy.methods.finder.spec import NO_LIMIT, PEAKS, FinderSpec, Limit, Shortcut, Trait
from jnn_deploy.methods.ops import A, Array, Ops

_NO_RIVALS = row.dead_rows(1)
# A small object's proposal logit depends much on where it lies between cells. `refine` is for
# finding every copy, so it verifies candidates that are this much less sure, and at least so many.
_REFINING_SLACK = 1.0
_REFINING_PLACES = 48


class Cascade(Generic[A]):
    """For one job. A search takes every step, and tracking only the last."""

    def __init__(self, ops: Ops[A], spec: FinderSpec, bank: Bank, job: Job) -> None:
        self._ops = ops
        self._spec = spec
        self._bank = bank
        self._job = job
        self._regions = [region_of(job.search.roi, *size) for size in ops.sizes]

        self._has_negatives = "negatives" in bank.tensors

        # While tracking, another query's example matters only if it can take the object away.
        own_rivals = job.expected is not None and not job.search.exclusive
        examples_by_query = np.bincount(bank.traits[:, Trait.QUERY].astype(int))
        self._max_rivals = int(examples_by_query.max() if own_rivals else examples_by_query.sum())

        if job.search.refine:
            sure = spec.sure - _REFINING_SLACK
            spec = structs.replace(spec, sure=sure, least_places=_REFINING_PLACES)
        from_spec = [getattr(spec, each.name.lower()) for each in Limit if each < Limit.EXCLUSIVE]
        shortcuts = np.array([getattr(spec, each.name.lower()) for each in Shortcut], np.float32)
        if job.thorough or job.search.refine:
            shortcuts[:] = NO_LIMIT
        self._shared_inputs = bank.tensors | {
            "shortcuts": shortcuts,
            "limits": np.array([*from_spec, bool(job.search.exclusive), own_rivals], np.float32),
            "regions": np.array(self._regions, np.float32),
            "conf": job.conf,
        }

    def search(self, frame: int) -> A:
        ops = self._ops
        spec = self._spec
        (peaks,) = ops.joined(self._propose(frame))
        peaks = ops.suppress(peaks, Rule.SAME_PLACE, spec.same_place)
        shortlist = self._run("shortlist", rows=peaks)["listed"]
        candidates = ops.suppress(shortlist, Rule.NEVER, bucket="coarse")
        candidates = ops.without_rejected(candidates, self._regions[frame])
        if ops.is_empty(candidates):
            return candidates
        corrected = self._verify(candidates, spec.first_rivals, embedder=spec.first_look)["best"]
        windows = ops.suppress(corrected, Rule.SAME_PLACE, spec.same_thing, bucket="fine")
        return self.verify_finely(windows, spec.further_looks)

    def verify_finely(self, windows: A, further_looks: int = 0) -> A:
        """The final rows: one for each object and query, its score lowered by its rivals'."""
        ops = self._ops
        iou = self._job.iou
        exclusive = self._job.search.exclusive
        if ops.is_empty(windows):
            return windows
        (objects,) = ops.joined(self._detections(windows, further_looks))
        objects = ops.suppress(objects, Rule.SAME_GROUP, iou)
        contested = exclusive or self._has_negatives
        rivals: Array = objects if contested else _NO_RIVALS
        found = self._run("judge", rows=objects, others=rivals)["found"]
        return ops.suppress(found, Rule.ANY_GROUP if exclusive else Rule.NEVER, iou)

    def _detections(self, windows: A, further_looks: int) -> Iterator[list[A]]:
        """A table for each look. A window that moved far is looked at again where it ended."""
        for look in range(further_looks):
            yield from self._negative_detections(windows)
            verified = self._verify(windows, self._spec.rivals, embedder="crop")
            yield [verified["settled"]]
            windows = self._ops.suppress(verified["unsettled"], Rule.NEVER, bucket=f"again{look}")
            if self._ops.is_empty(windows):
                return
        yield from self._negative_detections(windows)
        yield [self._verify(windows, self._spec.rivals, embedder="crop")["things"]]

    def _negative_detections(self, windows: A) -> Iterator[list[A]]:
        """Negative examples get their own pass, or they would take the positive ones' slots."""
        if self._has_negatives:
            verified = self._verify(windows, self._spec.rivals, embedder="crop", among="negatives")
            yield [verified["things"]]

    def _propose(self, frame: int) -> Iterator[list[A]]:
        """A table of peaks for each atlas, head and batch of templates."""
        spec = self._spec
        search = self._job.search
        region = self._regions[frame]
        left, top, right, bottom = region
        ignored = tuple(
            (x1 - left, y1 - top, x2 - left, y2 - top) for x1, y1, x2, y2 in search.ignore
        )
        min_size = atlas.min_object_size(spec, self._ops.sizes[frame], search, self._bank.smallest)
        passes = atlas.plan_passes(spec, right - left, bottom - top, min_size, search.max_size)
        for layout, heads in passes:
            cells = self._run("frame", frames=self._ops.atlas(frame, region, layout))
            for head in heads:
                geometry = atlas.cell_geometry(spec, layout, spec.strides[head], ignored)
                for kernels, table in self._bank.templates[head]:
                    maps = self._run("joint", cells=cells[f"cells{head}"], templates=kernels)
                    yield [self._peaks(maps["logits"], table, geometry, frame)]

    def _peaks(self, logits: A, table: Array, geometry: Floats, frame: int) -> A:
        *_, priors = geometry
        capacity = self._ops.capacity_for(logits, above=self._spec.floor - priors.max(), most=PEAKS)
        (peaks,) = self._run(
            "peaks",
            logits=logits,
            table=table,
            ground=geometry,
            frame=np.array([frame], np.float32),
            ranks=np.arange(capacity, dtype=np.int32),
        ).values()
        self._ops.note_if_full(peaks)
        return peaks

    def _verify(
        self, windows: A, rivals: int, embedder: str, among: str = "positives"
    ) -> dict[str, A]:
        """Compare each window with up to `rivals` examples, and correct it by the answers."""
        spec = self._spec
        slots = np.arange(min(rivals, self._max_rivals), dtype=np.int32)
        traits = self._bank.tensors[among]

        def compare(batch: A) -> list[A]:
            crops = self._ops.warp(self._regions, batch, spec.crop, spec.crop / spec.window)
            embedded = self._run(embedder, crops=crops)
            pairs = self._run(
                "pairs", rows=batch, likeness=embedded["likeness"], slots=slots, traits=traits
            )
            chosen = pairs["chosen"]
            indices = {name: pairs[name] for name in ("pair_crops", "pair_examples")}
            known: dict[str, Array] = {**self._shared_inputs, **embedded}
            return [self._ops.run_for_chosen("compare", known, indices, chosen), chosen]

        answers, chosen = self._ops.in_batches(compare, windows)
        return self._run("correct", rows=windows, answers=answers, chosen=chosen)

    def _run(self, role: str, **inputs: Array) -> dict[str, A]:
        return self._ops.run(role, self._shared_inputs | inputs)
