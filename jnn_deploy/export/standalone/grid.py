"""The standalone graph of a model whose one network gives a grid of boxes."""

import numpy as np

from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.cuda.resize import filter_table
from jnn_deploy.engines.contract import Bound, Job
from jnn_deploy.export.standalone.builder import Builder, Value, resampled
from jnn_deploy.imaging.views import plan_views

MOST_CANDIDATES = 2048


def grid_rows(
    new: Builder, rgb: Value, size: tuple[int, int], manifest: Manifest, bound: Bound, job: Job
) -> tuple[Value, Value]:
    """Rows of x1, y1, x2, y2, logit, query and a pose, best first; and a mask of those to keep."""
    spec = manifest.frame_input
    (view,) = plan_views((size,), spec, job.search.roi, None)
    (left, top, right, bottom), at = view.crop, view.at
    for axis, length, target in ((1, right - left, at.width), (0, bottom - top, at.height)):
        table = filter_table(length, target, spec.filter)
        rgb = resampled(rgb, axis, table[:, 0], table[:, 2:] / 2**22, length)
    bars = [at.top, at.left, 0, at.size[1] - at.height - at.top, at.size[0] - at.width - at.left, 0]
    pixels = rgb.op("Pad", new.value(bars, np.int64), spec.fill).axis(0)

    cell, origin, least, most, owned_from, owned_to = view.mapping(manifest.stride)
    tables = []
    for tensors, owners in bound.chunks:
        sizes = manifest.output_sizes(
            "frame", {spec.name: (1, *at.size[::-1], 3)} | {n: x.shape for n, x in tensors.items()}
        )
        *_, rows, columns = manifest.graphs["frame"].outputs[0].sized(sizes)
        head = new.call("frame", {spec.name: pixels, **tensors})["head"]
        raw = head.take(0).op("Transpose", perm=[0, 1, 3, 4, 2])  # [examples, anchors, H, W, 5]
        corner = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)
        centre = (raw.part(4, 0, 2).op("Sigmoid") + corner) * cell + origin
        anchors = np.asarray(tensors["anchors"])[:, :, None, None]
        half = raw.part(4, 2, 4).op("Exp") * (anchors * cell / 2)
        inside = (
            ((centre >= owned_from) & ~(centre > owned_to)).to(np.float32).reduce("Min", 4, True)
        )
        logit, owner = raw.part(4, 4), owners[:, 0].reshape(-1, 1, 1, 1, 1)
        logit = ((inside > 0) & (logit.op("Sigmoid") > job.conf[owner])).where(logit, -1e4)
        ends = [end.clip(least, most) for end in (centre - half, centre + half)]
        tables.append(new.concat([*ends, logit, inside * 0 + owner], 4).reshape(-1, 6))

    found = new.best_rows(new.concat(tables), 6, 4, -1e3, MOST_CANDIDATES)
    x1, y1, x2, y2, logit, query = found.columns(6)
    across = (x2.axis(1).op("Min", x2) - x1.axis(1).op("Max", x1)).op("Relu")
    shared = across * (y2.axis(1).op("Min", y2) - y1.axis(1).op("Max", y1)).op("Relu")
    area = (x2 - x1) * (y2 - y1)
    beats = shared / (area.axis(1) + area - shared) >= job.iou
    beats = beats if job.search.exclusive else beats & query.axis(1).equals(query)
    pose = new.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, area * 0])
    return new.concat([found, pose], 1), new.survivors(logit, beats) & (logit > -1e3)
