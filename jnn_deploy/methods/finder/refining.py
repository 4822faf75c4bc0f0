"""`refine`: each find is aligned to the frame's pixels, and scored by how well they then agree."""

import numpy as np
from PIL import Image, ImageFilter

from jnn_deploy.imaging import poses
from jnn_deploy.imaging import rows as row
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.imaging.octaves import Octaves
from jnn_deploy.imaging.rows import CEILING, Rows
from jnn_deploy.imaging.views import region_of
from jnn_deploy.methods.finder.bank import Bank
from jnn_deploy.methods.options import Search

_LARGEST = 96  # the side at which a large thing is aligned
_BLURS = (0.05, 0.02, 0.0)  # as shares of that side: far misses are pulled in first
_STEPS = 5
_ALIGNED = 0.6  # under this correlation, the verifier's pose is the better guess
_SAME = 0.9  # a correlation above this raises the score, and one below lowers it
_SLACK = 12  # beside an exact copy, as on a screen, a find may differ only this many times as much


def refined(rows: Rows, frame: HostFrame, bank: Bank, search: Search) -> Rows:
    height, width = frame.shape[:2]
    octaves = Octaves(frame, search.color, (0, 0, width, height))
    examples = bank.example_of(rows)
    found, mismatch = rows[:, row.POSE].copy(), np.empty(len(rows), np.float32)
    for n, example in enumerate(examples):
        picture = bank.caches[example]["picture"]
        pose, correlation = align(picture, bank.traits[example, :2] ** 2, octaves, found[n])
        if correlation > _ALIGNED and poses.overlap(pose, found[n]) > 0.4:
            found[n] = pose
        mismatch[n] = 1.002 - correlation
    allowed = np.full(len(bank.traits), 1.002 - _SAME, np.float32)
    np.minimum.at(allowed, examples, _SLACK * mismatch)
    evidence = np.log(allowed[examples] / mismatch)
    logits = CEILING * np.tanh((0.5 * rows[:, row.LOGIT] + 2 * evidence) / CEILING)
    found[:, 4] = poses.wrapped(found[:, 4])
    region = region_of(search.roi, width, height)
    boxes = poses.upright_boxes(found).clip(region[:2] * 2, region[2:] * 2)
    rows[:, row.BOX], rows[:, row.POSE], rows[:, row.SKEW] = boxes, found, 0
    rows[:, row.LOGIT], rows[:, row.SCORE] = logits, row.sigmoid(logits)
    return row.best_first(rows)


def align(
    picture: Image.Image, shape: np.ndarray, octaves: Octaves, pose: poses.Poses
) -> tuple[poses.Poses, float]:
    """Gauss-Newton on the pose, free of gain and offset. Also gives the final correlation."""
    side = min(_LARGEST, max(picture.size), 1.1 * float(pose[2:4].max()))
    side = max(picture.size) if side > 0.85 * max(picture.size) else side
    width, height = np.maximum(np.round(shape * side), 4).astype(int).tolist()
    small = picture.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    mask = picture.getchannel("A").resize((width, height), Image.Resampling.BILINEAR)
    # A transparent example counts up to just past its outline, which is all that one ink shows.
    weights = np.asarray(mask.filter(ImageFilter.MaxFilter(3)), np.float32)[..., None] / 255
    cover = np.asarray(mask, np.float32)[..., None] / 255
    x, y = np.meshgrid(
        (np.arange(width) + 0.5) / width - 0.5, (np.arange(height) + 0.5) / height - 0.5
    )
    x, y, pose = x[..., None], y[..., None], pose.copy()
    pose[2:4] = shape * np.sqrt(poses.area(pose) / shape.prod())
    correlation = 0.0
    for blur in _BLURS:
        soften = ImageFilter.GaussianBlur(blur * side)
        wanted = np.asarray(small.filter(soften), np.float32)
        ground = 1 - np.asarray(mask.filter(soften), np.float32)[..., None] / 255
        channels = np.eye(3)[:, None, None]
        looks = [wanted, *(channels * (1 + 0 * cover)), *(channels * ground)]
        for _ in range(_STEPS):
            crop = Image.fromarray(octaves.crop(pose, (width, height)))
            seen = np.asarray(crop.filter(soften), np.float32)
            down, across = np.gradient(seen, 1 / height, 1 / width, axis=(0, 1))
            ratio = pose[3] / pose[2]
            motions = [across, down, across * x, down * y, across * y * ratio - down * x / ratio]
            if blur == _BLURS[0]:  # a blurred picture says little of the two stretches apart
                motions[2] = motions[3] = motions[2] + motions[3]
            table = (np.stack([*motions, *looks]) * weights).reshape(12, -1)
            solution = _solve(table, -(seen * weights).ravel())
            step = solution[:5].clip(-0.15, 0.15)
            step[2:4] *= 2 if blur == _BLURS[0] else 1
            pose = poses.moved(pose, step)
            if np.abs(step).max() * side < 0.03:
                break
        correlation = _correlation(table[5:], (seen * weights).ravel())
    return pose, correlation


def _solve(table: np.ndarray, target: np.ndarray) -> np.ndarray:
    normal = table @ table.T
    return np.linalg.solve(normal + np.diag(1e-6 * np.diag(normal) + 1e-3), table @ target)


def _correlation(looks: np.ndarray, seen: np.ndarray) -> float:
    """The root of the share of the crop's variation that the example explains."""
    fit = _solve(looks, seen)
    unexplained = np.square(seen - fit @ looks).sum()
    variation = np.square(seen - _solve(looks[1:4], seen) @ looks[1:4]).sum()
    return float(np.sqrt(max(0.0, 1 - unexplained / (variation + 1e-3)))) * bool(variation > 1)
