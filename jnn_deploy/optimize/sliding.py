"""Templates that stay the same from frame to frame, as the weights of a convolution.

A graph takes them as an input, and so as a matrix product. With them built in, a CPU's own
convolutions are several times as fast, in INT8 above all.
"""

import json
import math

import numpy as np
from onnx import ModelProto, TensorProto, helper

from jnn_deploy.geometry.rows import Floats
from jnn_deploy.optimize.graph import IR_VERSION, OPSET, Rewrite
from jnn_deploy.optimize.int8 import RANGES, WEIGHT_LEVELS, add_round_trip

_FILTERS_AT_ONCE = 16  # a CPU takes as long for fewer
_FILTER_STEP = 8
_LOGIT_RANGE = (-32.0, 19.0)  # for a back end that rounds the output too


def as_convolution(name: str, depth: int, templates: Floats, int8: bool) -> ModelProto:
    """From the map `name`, [1, depth, H, W] within -1 and 1, to [templates, H, W].

    Each template is a square kernel and then its bias.
    """
    side = round((templates.shape[1] // depth) ** 0.5)
    kernels = templates[:, :-1].reshape(-1, depth, side, side)
    # With few templates, each step of the convolution gives a block of 2x2 cells.
    block = 2 if 4 * len(kernels) <= _FILTERS_AT_ONCE else 1
    filters, bias = _for_blocks(kernels, templates[:, -1], block)

    new = Rewrite(_empty_model(name, depth), "sliding")
    if int8:
        cells = add_round_trip(new, name, 1 / 127, np.int8(0))
        weights = _rounded(new, filters)
    else:
        cells = name
        weights = new.constant(filters, np.float32)
    before = side // 2
    after = before + block - 1
    maps = new.add(
        "Conv",
        cells,
        weights,
        new.constant(bias, np.float32),
        pads=[before, before, after, after],
        strides=[block, block],
    )
    has_extras = len(filters) > len(kernels)
    logits = _from_blocks(new, maps, block, len(kernels), like=name) if has_extras else maps
    new.add("Squeeze", logits, new.constant([0]), output="logits")
    model = new.finish()
    helper.set_model_props(model, {RANGES: json.dumps({maps: _LOGIT_RANGE})})
    return model


def _empty_model(name: str, depth: int) -> ModelProto:
    given = helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, depth, "rows", "columns"])
    made = helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)
    return helper.make_model(
        helper.make_graph([], "sliding", [given], [made]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )


def _for_blocks(kernels: Floats, bias: Floats, block: int) -> tuple[Floats, Floats]:
    """Filters and their bias: each kernel once for every cell of a block, shifted to that cell.

    Empty templates fill the filters up to a number that a CPU's quickest kernels take.
    """
    filters = max(_FILTERS_AT_ONCE, math.ceil(len(kernels) / _FILTER_STEP) * _FILTER_STEP)
    empty = filters // block**2 - len(kernels)
    shifted = [
        np.pad(kernels, [(0, empty), (0, 0), (y, block - 1 - y), (x, block - 1 - x)])
        for y in range(block)
        for x in range(block)
    ]
    return np.concatenate(shifted), np.tile(np.pad(bias, (0, empty)), block**2)


def _from_blocks(new: Rewrite, maps: str, block: int, templates: int, like: str) -> str:
    """Spread each block over its cells. Then cut off the empty templates and any odd edge."""
    spread = new.add("DepthToSpace", maps, blocksize=block) if block > 1 else maps
    size = new.add("Shape", like, start=2)
    ends = new.add("Concat", new.constant([1, templates]), size, axis=0)
    return new.add("Slice", spread, new.constant([0, 0, 0, 0]), ends)


def _rounded(new: Rewrite, filters: Floats) -> str:
    """With a step for each filter."""
    steps = np.maximum(np.abs(filters).max((1, 2, 3), keepdims=True), 1e-8) / WEIGHT_LEVELS
    return new.add(
        "DequantizeLinear",
        new.constant(np.rint(filters / steps), np.int8),
        new.constant(steps.ravel(), np.float32),
        new.constant(np.zeros(len(filters)), np.int8),
        axis=0,
    )
