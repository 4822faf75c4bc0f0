"""The finder on a CPU, stage by stage. It is the reference for the GPU's kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from PIL import Image

from jnn_deploy.engines.base import Run
from jnn_deploy.engines.finder import places, verdicts
from jnn_deploy.engines.finder.bank import Bank
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.engines.finder.sheets import GROUND, Sheet, sheets_for
from jnn_deploy.engines.search import Search
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.rows import Floats, Rows
from jnn_deploy.imaging.views import Rect, region_of

CROPS_A_RUN = 16  # their maps stay in a core's cache


@dataclass(frozen=True)
class CpuFinder:
    run: Run
    timed: Callable[[str], AbstractContextManager[None]]
    bank: Bank
    options: Search
    conf: Floats
    iou: float

    def search(self, frame: HostFrame) -> Rows:
        region = region_of(self.options.roi, frame.shape[1], frame.shape[0])
        octaves, spec = Octaves(frame, self.options.color, region), self.bank.spec
        sheets = sheets_for(spec, frame.shape, self.options)
        spots = np.concatenate([self._scout(octaves, sheet) for sheet in sheets])
        with self.timed("places"):
            spots = spots[~self.options.ignores(spots[:, :2] + region[:2])]
            spots = places.worth_a_look(places.merged(spots), spec)
        first, spot = self._verify([octaves] * len(spots), spots)
        with self.timed("places"):
            spots = places.promising(first, spot, spec)
        return self._judged(self._verify([octaves] * len(spots), spots)[0], region)

    def revisit(self, frames: Sequence[HostFrame], spots: Sequence[Spots]) -> list[Rows]:
        """All frames' crops share the verifier's batches."""
        regions = [region_of(self.options.roi, f.shape[1], f.shape[0]) for f in frames]
        octaves = [Octaves(f, self.options.color, r) for f, r in zip(frames, regions, strict=True)]
        owner = np.repeat(np.arange(len(frames)), [len(each) for each in spots])
        every = np.concatenate([places.no_spots(), *spots])
        every[:, :2] -= np.reshape(regions, (-1, 4))[owner, :2]
        cropped, expected = places.shared_crops(every, owner, len(self.bank.traits))
        owner = owner[cropped]
        seen, spot = self._verify([octaves[n] for n in owner], every[cropped], expected)
        return [self._judged(seen[owner[spot] == n], region) for n, region in enumerate(regions)]

    def _judged(self, spots: Spots, region: Rect) -> Rows:
        with self.timed("boxes"):
            exclusive = self.options.exclusive
            return verdicts.judged(spots, self.bank, region, self.conf, self.iou, exclusive)

    def _scout(self, octaves: Octaves, sheet: Sheet) -> Spots:
        with self.timed("pyramid"):
            pixels = draw_sheet(octaves, sheet)
        with self.timed("scout"):
            cells = list(self.run("frame", {"frames": pixels[None]}).values())
        found, spec = [], self.bank.spec
        for head in sheet.heads:
            for kernels, table in self.bank.templates[head]:
                with self.timed("templates"):
                    logits = self.run("joint", {"cells": cells[head], "templates": kernels})
                with self.timed("places"):
                    peaks = places.peaks(logits["logits"], table, sheet, spec.strides[head], spec)
                    found.append(places.ranked(peaks)[: places.MAX_PEAKS])
        return places.ranked(np.concatenate(found))[: places.MAX_PEAKS]

    def _verify(
        self, sources: Sequence[Octaves], spots: Spots, expected: np.ndarray | None = None
    ) -> tuple[Spots, np.ndarray]:
        """A corrected spot for each pair that was compared, and the spot that it came from."""
        bank, spec = self.bank, self.bank.spec
        widening = np.array([1, 1, spec.crop / spec.window, spec.crop / spec.window, 1], np.float32)
        results, origins = [places.no_spots()], [np.empty(0, int)]
        for start in range(0, len(spots), CROPS_A_RUN):
            part = spots[start : start + CROPS_A_RUN]
            with self.timed("crops"):
                crops = [
                    source.crop(window, (spec.crop, spec.crop))
                    for source, window in zip(sources[start:], part[:, places.WINDOW] * widening)  # noqa: B905
                ]
            with self.timed("verifier"):
                seen = self.run("crop", {"crops": np.stack(crops), **bank.tensors})
            with self.timed("comparisons"):
                spot, example = verdicts.candidates(part, seen["likeness"], bank)
                if expected is not None:
                    own, exclusive = expected[start : start + CROPS_A_RUN], self.options.exclusive
                    spot, example = verdicts.for_following((spot, example), own, bank, exclusive)
                pairs = {"pair_crops": spot.astype("i4"), "pair_examples": example.astype("i4")}
                answers = self.run("compare", {**seen, **bank.tensors, **pairs})["answers"]
                results.append(verdicts.corrected(part[spot], answers, example))
                origins.append(start + spot)
        return np.concatenate(results), np.concatenate(origins)


def draw_sheet(octaves: Octaves, sheet: Sheet) -> Pixels:
    pixels = np.full((*sheet.size[::-1], 3), GROUND, np.uint8)
    for panel in sheet.panels:
        left, top, right, bottom = panel.box
        size, level = (right - left, bottom - top), octaves.whole(panel.octave)
        ends = np.add((panel.left, panel.top), np.multiply(size, panel.step))
        box = panel.left, panel.top, min(ends[0], level.width), min(ends[1], level.height)
        if box != (0, 0, *level.size) or size != level.size:
            level = level.resize(size, Image.Resampling.BILINEAR, box)
        pixels[top:bottom, left:right] = np.asarray(level)
    return pixels
