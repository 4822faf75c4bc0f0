"""Decoding and NMS as the paper states them, a box at a time."""

import math

import numpy as np


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0


def nms(rows, limit, exclusive=False):
    kept = []
    for row in sorted(rows, key=lambda row: -row[4]):
        if all(iou(row, other) < limit for other in kept if exclusive or other[5] == row[5]):
            kept.append(row)
    return np.reshape(kept, (-1, 6))


def decode(head, anchors, size, conf):
    """A head [Q, A, 5, H, W] for a frame that was stretched."""
    (width, height), (rows, columns), found = size, head.shape[-2:], []
    for q, a, row, column in np.ndindex(*head.shape[:2], rows, columns):
        tx, ty, tw, th, score = head[q, a, :, row, column].tolist()
        x, y = (sigmoid(tx) + column) / columns * width, (sigmoid(ty) + row) / rows * height
        w = float(anchors[q, a, 0]) * math.exp(tw) / columns * width
        h = float(anchors[q, a, 1]) * math.exp(th) / rows * height
        if sigmoid(score) > conf and not math.isnan(x + y + w + h):
            box = np.clip(
                [x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, [width - 1, height - 1] * 2
            )
            found.append([*box.tolist(), sigmoid(score), q])
    return found


def sigmoid(x):
    return 1 / (1 + math.exp(-x))
