"""The finder's standalone graph. engines/finder/ has the same stages, and explains them."""

import math

import numpy as np

from jnn_deploy.engines.contract import Job
from jnn_deploy.engines.finder import places, verdicts
from jnn_deploy.engines.finder.bank import Bank, Templates
from jnn_deploy.engines.finder.sheets import GROUND, Panel, Sheet, sheets_for
from jnn_deploy.export.standalone.builder import Builder, Value, resampled
from jnn_deploy.imaging.octaves import SHARPNESS, octave_count
from jnn_deploy.imaging.views import region_of

MOST_PEAKS, MOST_THINGS = 3072, 2048
FIXED_PEAKS, FIXED_CROPS = 1024, 256  # where shapes are fixed, every frame pays for these
_LOGIT, _AROUND = places.LOGIT, np.array([-1, 0, 1])


class FinderGraph:
    def __init__(
        self, new: Builder, rgb: Value, size: tuple[int, int], bank: Bank, job: Job
    ) -> None:
        self._new, self._bank, self._spec, self._job = new, bank, bank.spec, job
        self._region = left, top, right, bottom = region_of(job.search.roi, *size)
        self._sheets = sheets_for(bank.spec, size[::-1], job.search)
        self._known = {name: new.value(x) for name, x in bank.tensors.items()}
        self._sizes, self._octaves = [(right - left, bottom - top)], [rgb]
        for _ in range(1, octave_count(*self._sizes[0])):
            width, height = self._sizes[-1]
            image = self._octaves[-1]
            for axis, length in ((0, height), (1, width)):
                pairs = np.minimum(np.arange(length + length % 2), length - 1)
                image = image.take(pairs[::2], axis) + image.take(pairs[1::2], axis)
            self._octaves.append((image * 0.25 + 0.5).op("Floor"))
            self._sizes.append((-(-width // 2), -(-height // 2)))
        self._pixels = new.concat([octave.reshape(-1, 3) for octave in self._octaves])

    def rows(self) -> tuple[Value, Value]:
        """Rows of x1, y1, x2, y2, logit, query and a pose, best first; and which to keep."""
        new, spec = self._new, self._spec
        peaks = new.concat([spots for sheet in self._sheets for spots in self._scout(sheet)])
        most, crops = (FIXED_PEAKS, FIXED_CROPS) if new.fixed else (MOST_PEAKS, MOST_THINGS)
        spots = self._merged(peaks, spec.floor, most, places.SAME_PLACE)
        logit, example = spots.columns(7)[5:]
        rank = logit.ranks()
        own_rank = (
            (example.axis(1).equals(example) & (rank.axis(1) < rank))
            .to(np.float32)
            .reduce("Sum", 0)
        )
        wanted = (logit > spec.sure) | (own_rank < spec.own_places) | (rank < spec.least_places)
        answers = self._verify(new.best_rows(spots, 7, _LOGIT, spec.floor, crops, wanted))
        best = new.top(answers.take(_LOGIT, 2), 1)[1].equals(np.arange(self._rivals))
        first = (answers * best.to(np.float32).axis(2)).reduce("Sum", 1)
        final = self._verify(self._merged(first, spec.second_look, crops, places.SAME_THING))
        things = min(MOST_THINGS, crops * self._rivals)
        return self._judged(
            new.best_rows(final.reshape(-1, 7), 7, _LOGIT, verdicts.LEAST_LOGIT, things)
        )

    @property
    def _rivals(self) -> int:
        return min(self._spec.rivals, len(self._bank.traits))

    def _scout(self, sheet: Sheet) -> list[Value]:
        first, *others = sheet.panels
        pixels = _padded(self._panel(first), first, sheet, GROUND)
        for panel in others:
            pixels = pixels + _padded(self._panel(panel) - GROUND, panel, sheet, 0)
        cells = self._new.call("frame", {"frames": pixels.axis(0)})
        return [
            self._peaks(cells[f"cells{head}"], templates, sheet, self._spec.strides[head])
            for head in sheet.heads
            for templates in self._bank.templates[head]
        ]

    def _panel(self, panel: Panel) -> Value:
        image, (left, top, right, bottom) = self._octaves[panel.octave], panel.box
        for axis, start, count in ((1, panel.left, right - left), (0, panel.top, bottom - top)):
            length, reach = self._sizes[panel.octave][1 - axis], max(1.0, panel.step)
            if panel.step == 1:
                image = image.part(axis, int(start), int(start) + count)
                continue
            centres = start + (np.arange(count) + 0.5) * panel.step - 0.5
            first = np.maximum(np.floor(centres - reach).astype(int) + 1, 0)
            taps = first[:, None] + np.arange(2 * math.ceil(reach))
            weights = np.maximum(reach - np.abs(taps - centres[:, None]), 0) * (taps < length)
            image = resampled(image, axis, first, weights / weights.sum(1, keepdims=True), length)
        return image

    def _peaks(self, cells: Value, templates: Templates, sheet: Sheet, stride: int) -> Value:
        new, spec, table = self._new, self._spec, templates.table
        kernels, (width, height) = (
            np.asarray(templates.kernels),
            (side // stride for side in sheet.size),
        )
        weights = kernels[:, :-1].reshape(len(table), -1, spec.side, spec.side)
        logits = cells.op("Conv", weights, kernels[:, -1], pads=[spec.side // 2] * 4)
        nearby = logits.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)
        by_size = (-1, len(spec.sizes), height * width)
        own = logits.reshape(*by_size)
        least = nearby.reshape(*by_size).op("Max", own.reduce("Max", 1, keep=True))
        ground = _ground(sheet, stride)
        least = least.op("Max", np.where(ground[:, 2] > 0, spec.floor, 1e4))
        scores = (own >= least).where(own, -1e4).reshape(-1)
        if new.fixed:
            at = new.top(scores, min(FIXED_PEAKS, len(table) * height * width))[1]
        else:  # the first cell is there only so that no tensor is empty
            at = new.concat([new.value([0], np.int64), (scores > -1e3).places()])

        kind, cell = at / (height * width), at.op("Mod", height * width)
        rows = ((cell / width).axis(1) + _AROUND).clip(0, height - 1)
        columns = (cell.op("Mod", width).axis(1) + _AROUND).clip(0, width - 1)
        flat = logits.reshape(-1)
        around = flat.take(
            (at - cell).axis(1, 2) + (rows * width).axis(2) + columns.axis(1)
        ).reshape(-1, 9)
        logit = flat.take(at).axis(1)
        weight = ((around - logit) / 2).op("Exp")
        offsets = np.stack(np.meshgrid(_AROUND, _AROUND), -1).reshape(9, 2)
        place = new.value(ground).take(cell)
        centre = place.part(1, 0, 2) + place.part(1, 2) * (weight @ offsets) / weight.reduce(
            "Sum", 1, True
        )
        facts = new.value(np.column_stack([table["window"], table["turn"], table["example"]])).take(
            kind
        )
        real = scores.take(at).axis(1) > -1e3
        for box in np.reshape(self._job.search.ignore, (-1, 2, 2)) - self._region[:2]:
            real = real & (
                ((centre >= box[0]) & (centre < box[1])).to(np.float32).reduce("Min", 1, True) < 1
            )
        size = (facts.part(1, 0, 2) * place.part(1, 2)).op("Max", 1)
        return new.concat(
            [centre, size, facts.part(1, 2, 3), real.where(logit, -1e4), facts.part(1, 3)], 1
        )

    def _merged(self, spots: Value, least: float, most: int, overlap: float) -> Value:
        spots = self._new.best_rows(spots, 7, _LOGIT, least, most)
        shared, _, union, cosine = _pairwise(spots)
        same = (shared > union * overlap) & (cosine > places.SAME_ANGLE)
        kept = self._new.survivors(spots.take(_LOGIT, 1), same)
        return self._new.best_rows(spots, 7, _LOGIT, least, most, kept)

    def _crops(self, spots: Value) -> Value:
        new, side = self._new, self._spec.crop
        x, y, w, h, angle = (column.axis(1, 2) for column in spots.columns(5))
        w, h = w * (side / self._spec.window), h * (side / self._spec.window)
        octave = ((w.op("Max", h) * (SHARPNESS / side)).op("Max", 1).op("Log") / math.log(2)).op(
            "Floor"
        )
        widths, heights = np.transpose(self._sizes)
        facts = np.stack([widths, heights, 0.5 ** np.arange(len(widths))], 1)
        octave = octave.op("Min", len(widths) - 1).to(np.int64)
        width, height, zoom = new.value(facts).take(octave).columns(3)
        start = new.value(np.cumsum([0, *(widths * heights)[:-1]]), np.int64).take(octave)
        steps = (np.arange(side) + 0.5) / side - 0.5
        across, down, cos, sin = w * steps, h * steps[:, None], angle.op("Cos"), angle.op("Sin")
        u = (x + across * cos + down * sin) * zoom - 0.5
        v = (y - across * sin + down * cos) * zoom - 0.5
        i, j = u.op("Floor"), v.op("Floor")
        columns = [(i + n).clip(0, width - 1).to(np.int64) for n in (0, 1)]
        lines = []
        for n in (0, 1):
            row = start + (j + n).clip(0, height - 1).to(np.int64) * width.to(np.int64)
            left, right = (self._pixels.take(row + column) for column in columns)
            lines.append(left + (u - i).axis(3) * (right - left))
        return (lines[0] + (v - j).axis(3) * (lines[1] - lines[0])).op("Floor")

    def _verify(self, spots: Value) -> Value:
        """[spots, rivals, 7]: a corrected spot for each pair. One that does not fit scores -1e4."""
        new, traits = self._new, self._bank.traits
        seen = new.call("crop", {"crops": self._crops(spots), **self._known})
        x, y, w, h, angle, prior, proposer = (column.axis(1) for column in spots.columns(7))
        shape = (w / h).op("Log") - np.log(traits["fill"][:, 0] / traits["fill"][:, 1])
        fits = (abs(shape) < verdicts.SHAPE_SLACK) & (
            abs(_wrapped(angle)) < traits["reach"] + verdicts.ANGLE_SLACK
        )
        rank = proposer.equals(np.arange(len(traits))).where(
            1e4, fits.where(seen["likeness"], -1e4)
        )
        rank, examples = new.top(rank, self._rivals)
        crops = x.reshape(-1).ranks().axis(1) + np.zeros(self._rivals)
        pairs = {"pair_crops": crops, "pair_examples": examples}
        pairs = {name: each.reshape(-1).to(np.int32) for name, each in pairs.items()}
        answers = new.call("compare", seen | self._known | pairs)["answers"].reshape(
            -1, self._rivals, 6
        )
        dx, dy, dw, dh, turn = (
            answers.part(2, 1).clip(-verdicts.LARGEST_STEP, verdicts.LARGEST_STEP).columns(5)
        )
        cos, sin = angle.op("Cos"), angle.op("Sin")
        centre = x + dx * w * cos + dy * h * sin, y - dx * w * sin + dy * h * cos
        logit = ((rank > -1e3) & (prior > -1e3)).where(answers.take(0, 2), -1e4)
        return new.stack(
            [
                *centre,
                w * dw.op("Exp"),
                h * dh.op("Exp"),
                angle + turn,
                logit,
                examples.to(np.float32),
            ]
        )

    def _judged(self, spots: Value) -> tuple[Value, Value]:
        new, spec, traits, job = self._new, self._spec, self._bank.traits, self._job
        x, y, w, h, angle, logit, example = spots.columns(7)
        facts = np.column_stack(
            [traits["fill"], traits["query"], traits["unlike"], job.conf[traits["query"]]]
        )
        fill_x, fill_y, query, unlike, conf = new.value(facts).take(example.to(np.int64)).columns(5)
        left, top, right, bottom = self._region
        x, y, w, h, angle = x + left, y + top, w * fill_x, h * fill_y, _wrapped(angle)
        pose = new.stack([x, y, w, h, angle])
        shared, smaller, union, _ = _pairwise(pose)
        own, barred = query.axis(1).equals(query), unlike > 0
        same_side = own & unlike.axis(1).equals(unlike)
        clash = (shared >= union * job.iou) | (same_side & (shared > smaller * verdicts.INSIDE))
        kept = new.survivors(logit, clash & same_side) & (logit > verdicts.LEAST_LOGIT)
        rivals = (own & barred) | (~own & ~barred & job.search.exclusive)
        rivals = (rivals & kept & (shared > union * verdicts.RIVALS)).to(np.float32)
        logit = logit - ((rivals * logit.op("Min", 60).op("Exp")).reduce("Sum", 1) + 1).op("Log")
        logit = ((logit * spec.gain + spec.offset) / verdicts.CEILING).op("Tanh") * verdicts.CEILING

        cos, sin = abs(angle.op("Cos")), abs(angle.op("Sin"))
        across, down = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
        x1, x2 = ((x + reach).clip(left, right) for reach in (-across, across))
        y1, y2 = ((y + reach).clip(top, bottom) for reach in (-down, down))
        kept = kept & ~barred & (logit.op("Sigmoid") > conf) & (x2 > x1) & (y2 > y1)
        rows = new.concat([new.stack([x1, y1, x2, y2, kept.where(logit, -1e4), query]), pose], 1)
        rows = new.best_rows(rows, 11, 4, -1e3, MOST_THINGS)
        logit = rows.take(4, 1)
        if not job.search.exclusive:
            return rows, logit > -1e3
        shared, _, union, _ = _pairwise(rows.part(1, 6))
        return rows, new.survivors(logit, shared >= union * job.iou) & (logit > -1e3)


def _padded(image: Value, panel: Panel, sheet: Sheet, fill: int) -> Value:
    left, top, right, bottom = panel.box
    bars = [top, left, 0, sheet.size[1] - bottom, sheet.size[0] - right, 0]
    return image.op("Pad", image.builder.value(bars, np.int64), fill)


def _ground(sheet: Sheet, stride: int) -> np.ndarray:
    """For each cell, its centre and side in the frame's pixels. The side is 0 off the panels."""
    xs, ys = ((np.arange(side // stride) + 0.5) * stride for side in sheet.size)
    cells = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    ground = np.zeros((len(cells), 3))
    for panel in sheet.panels:
        mine = ((cells >= panel.owned[:2]) & (cells < panel.owned[2:])).all(1)
        ground[mine, :2] = (cells[mine] - panel.box[:2]) * panel.step + (panel.left, panel.top)
        ground[mine, 2] = stride * panel.step
        ground[mine] *= 2**panel.octave
    return ground


def _wrapped(angle: Value) -> Value:
    return angle - ((angle + math.pi) / math.tau).op("Floor") * math.tau


def _pairwise(poses: Value) -> tuple[Value, Value, Value, Value]:
    """`poses.shared_area` of each pair, the smaller area, the union, and their angle's cosine."""
    x, y, w, h, angle = poses.columns(5)
    cos, sin = angle.op("Cos"), angle.op("Sin")
    dx, dy = x - x.axis(1), y - y.axis(1)
    cosine = cos.axis(1) * cos + sin.axis(1) * sin
    straight = cosine * cosine

    def shared_length(distance: Value, own: Value, other: Value) -> Value:
        return ((other + own.axis(1)) * 0.5 - abs(distance)).clip(0, other.op("Min", own.axis(1)))

    across = shared_length(dx * cos.axis(1) - dy * sin.axis(1), w, straight * (w - h) + h)
    down = shared_length(dx * sin.axis(1) + dy * cos.axis(1), h, straight * (h - w) + w)
    area = w * h
    shared = (across * down).op("Min", area)
    return shared, area.axis(1).op("Min", area), area.axis(1) + area - shared, cosine
