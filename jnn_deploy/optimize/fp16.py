"""An FP16 variant, typed in the graph itself: strongly typed TensorRT has no precision flags."""

import itertools
from collections.abc import Iterable

import numpy as np
from onnx import ModelProto, TensorProto

from jnn_deploy.optimize.graph import PRODUCTS, Feeds, Reduction, Rewrite, last_products, observe

LIMIT = 65504 / 8  # real frames may drive a layer harder than the samples did
# These lose nothing in FP16, so they take the precision of what feeds them.
_FOLLOWERS = frozenset(
    "Abs Add AveragePool Concat Expand Flatten Gather LeakyRelu MaxPool Pad ReduceMax "
    "Relu Reshape Shape Slice Squeeze Sub Transpose Unsqueeze".split()
)


def to_fp16(
    model: ModelProto, samples: Iterable[Feeds], how: Reduction | None = None
) -> tuple[ModelProto, list[str]]:
    """The variant, and the layers left in FP32 lest they overflow. Its inputs stay FP32."""
    new, head = Rewrite(model, "fp16"), set() if how and how.head else last_products(model)
    peaks: dict[str, float] = {}  # of each float tensor
    weights = ({name: new.array(name)} for name in new.weights)
    for seen in itertools.chain(weights, observe(model, samples)):
        for name, value in seen.items():
            if value.dtype == np.float32:
                peaks[name] = max(peaks.get(name, 0), float(np.abs(value).max(initial=0)))
    half: dict[str, str] = {}
    # In an INT8 variant, a cast between these and their layer would stop the two from fusing.
    rounded = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    born_half, spared = set[str](), []

    def as_half(name: str) -> str:
        if name in peaks and name not in half:
            constant = name in new.weights
            half[name] = (
                new.constant(new.array(name), np.float16)
                if constant
                else new.add("Cast", name, to=TensorProto.FLOAT16)
            )
        return half.get(name, name)

    for node in model.graph.node:
        floats = [name for name in (*node.input, *node.output) if name in peaks]
        product = node.op_type in PRODUCTS and node.output[0] not in head
        product &= rounded.isdisjoint(node.input)
        follows = node.op_type in _FOLLOWERS and bool(born_half.intersection(node.input))
        fits = all(peaks[name] < LIMIT for name in floats)
        if product and not fits:
            spared.append(node.name)
        if not (fits and (product or follows)):
            new.keep(node, node.input, node.output)
            continue
        inputs = [as_half(name) for name in node.input]
        made = {name: f"{name}_fp16" for name in node.output if name in peaks}
        new.keep(node, inputs, [made.get(name, name) for name in node.output])
        for name, narrow in made.items():  # those that nothing reads are dropped at the end
            new.add("Cast", narrow, output=name, to=TensorProto.FLOAT)
        half |= made
        born_half |= made.keys()
    return new.finish(), spared
