"""An INT8 variant as Q/DQ pairs: symmetric, as TensorRT needs, and only where it is safe."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, helper

from jnn_deploy.bundle.hints import Quantisation
from jnn_deploy.optimize.graph import Feeds, Rewrite, attributes, last_products, observe

# Without VNNI, a CPU adds two products in 16 bits. Weights of 7 bits cannot saturate that sum.
WEIGHT_LEVELS = 63
LEAST_SNR = 22.0  # dB: a layer whose input survives rounding worse than this stays in float
_LEAST_CHANNEL_PAIRS = 2048  # narrower layers gain no speed, and have no redundancy to spare
_LEAST_SIDE = 32  # of a matrix whose weights alone are rounded
_RARE = 1e-4  # the share of a tensor's values at each end that are outliers
_SAMPLED_VALUES = 8192  # of a tensor, from each calibration sample
RANGES = "jnn.output_ranges"  # a metadata key: the range of each rounded layer's output


@dataclass
class _Record:
    """What calibration saw of one tensor."""

    values: list[NDArray[np.float32]] = field(default_factory=list)
    channel_means: list[NDArray[np.float32]] = field(default_factory=list)
    low: float = 0.0
    high: float = 0.0

    def add(self, tensor: NDArray[np.float32], rng: np.random.Generator) -> None:
        self.values.append(tensor.ravel()[rng.integers(tensor.size, size=_SAMPLED_VALUES)])
        self.channel_means.append(tensor.mean((0, *range(2, tensor.ndim))))
        self.low = min(self.low, float(tensor.min()))
        self.high = max(self.high, float(tensor.max()))

    def drop_outliers(self) -> None:
        values = np.concatenate(self.values)
        low, high = np.quantile(values, [_RARE, 1 - _RARE]).tolist()
        self.low = min(low, 0.0)
        self.high = max(high, 0.0)
        self.values = [values.clip(self.low, self.high)]

    def scale_and_snr(self) -> tuple[float, float]:
        """The step with the least squared error, clipping at most half of the range."""
        values = np.concatenate(self.values).astype(np.float64)
        scales = max(self.high, -self.low, 1e-12) / 127 * np.linspace(1, 0.5, 11)
        errors = [np.mean((np.rint(values / s).clip(-127, 127) * s - values) ** 2) for s in scales]
        snr = 10 * np.log10((np.mean(values**2) + 1e-30) / (min(errors) + 1e-30))
        return float(scales[np.argmin(errors)]), float(snr)


def to_int8(
    model: ModelProto, samples: Iterable[Feeds], how: Quantisation | None = None
) -> tuple[ModelProto, list[str]]:
    """The variant, and the layers that proved too sensitive. Narrow layers stay float."""
    how = how or Quantisation()
    new = Rewrite(model, "int8")
    head = set() if how.head else last_products(model)
    if how.weights_only:
        return _with_rounded_weights(new, head), []
    layers = [
        n for n in model.graph.node if _is_wide(n, new, how.stems) and n.output[0] not in head
    ]
    records = _calibrate(model, samples, layers)
    if how.outliers:
        for record in records.values():
            record.drop_outliers()
    fits = {node.input[0]: records[node.input[0]].scale_and_snr() for node in layers}
    scales = {name: scale for name, (scale, snr) in fits.items() if snr >= LEAST_SNR}
    chosen = {node.output[0] for node in layers if node.input[0] in scales}
    rounded: dict[tuple[str, float], str] = {}

    def round_trip(name: str, scale: float) -> str:
        if (name, scale) not in rounded:
            rounded[name, scale] = add_round_trip(new, name, scale, np.int8(0))
        return rounded[name, scale]

    for node in model.graph.node:
        inputs = list(node.input)
        if node.op_type == "MaxPool" and node.output[0] in scales:
            inputs[0] = round_trip(inputs[0], scales[node.output[0]])  # so that it pools bytes
        elif node.output[0] in chosen:
            mean = np.mean(records[inputs[0]].channel_means, 0)
            data = round_trip(inputs[0], scales[inputs[0]])
            inputs = [data, *_weights_and_bias(new, node, mean)]
        new.keep(node, inputs, node.output)
    variant = new.finish()
    ranges = {name: (records[name].low, records[name].high) for name in sorted(chosen)}
    helper.set_model_props(variant, {RANGES: json.dumps(ranges)})
    return variant, [node.name for node in layers if node.output[0] not in chosen]


def _calibrate(
    model: ModelProto, samples: Iterable[Feeds], layers: list[NodeProto]
) -> dict[str, _Record]:
    """A record of each layer's input and output."""
    watched = sorted({name for node in layers for name in (node.input[0], node.output[0])})
    records = {name: _Record() for name in watched}
    rng = np.random.default_rng(0)
    for seen in observe(model, samples, watched):
        for name in watched:
            records[name].add(seen[name], rng)
    return records


def with_rounded_rows(model: ModelProto) -> ModelProto:
    """For OpenVINO, whose fast integer products need a fixed step for their activations.

    Each row is divided by its own step before a product with rounded weights, and the result is
    multiplied by it. So a fixed step of 1 suits every row, with no calibration.
    """
    new = Rewrite(model, "rows")
    weights = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    last_axis = new.constant([-1], np.int64)
    rounded: dict[str, tuple[str, str]] = {}  # for an activation: its rounded rows and their steps
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            new.keep(node, node.input, node.output)
            continue
        rows = node.input[0]
        if rows not in rounded:
            highest = new.add("ReduceMax", rows, last_axis)
            lowest = new.add("ReduceMin", rows, last_axis)
            reach = new.add("Max", highest, new.add("Neg", lowest), new.constant(1e-6, np.float32))
            scaled = new.add("Mul", rows, new.add("Div", new.constant(1, np.float32), reach))
            rounded[rows] = add_round_trip(new, scaled, 1 / 127, np.int8(0)), reach
        levels, step = rounded[rows]
        new.add("Mul", new.add("MatMul", levels, node.input[1]), step, output=node.output[0])
    return new.finish()


def _with_rounded_weights(new: Rewrite, head: set[str]) -> ModelProto:
    """Of matrix products, in all 8 bits with a step for each column. It needs no calibration."""
    for node in new.model.graph.node:
        linear = _is_linear(node)
        stored = new.weights.get(node.input[1]) if linear or node.op_type == "MatMul" else None
        wide = stored is not None and len(stored.dims) == 2 and min(stored.dims) >= _LEAST_SIDE
        if not wide or node.output[0] in head:
            new.keep(node, node.input, node.output)
            continue
        weights = new.array(node.input[1]).T if linear else new.array(node.input[1])
        steps = np.maximum(np.abs(weights).max(0), 1e-8) / 127
        levels = new.constant(np.rint(weights / steps), np.int8)
        zeros = new.constant(np.zeros(len(steps)), np.int8)
        restored = new.add(
            "DequantizeLinear", levels, new.constant(steps, np.float32), zeros, axis=1
        )
        if len(node.input) == 3:
            product = new.add("MatMul", node.input[0], restored)
            new.add("Add", product, node.input[2], output=node.output[0])
        else:
            new.add("MatMul", node.input[0], restored, output=node.output[0])
    return new.finish()


def _is_linear(node: NodeProto) -> bool:
    """A linear layer with its weights as PyTorch holds them."""
    return node.op_type == "Gemm" and bool(attributes(node).get("transB"))


def _is_wide(node: NodeProto, new: Rewrite, stems: bool) -> bool:
    linear = _is_linear(node)
    if not (linear or node.op_type == "Conv") or node.input[1] not in new.weights:
        return False
    shape = new.weights[node.input[1]].dims
    return bool(np.prod(shape if stems else shape[:2]) >= _LEAST_CHANNEL_PAIRS)


def add_round_trip(
    new: Rewrite,
    name: str,
    scale: ArrayLike,
    zero: np.integer | NDArray[np.integer],
    output: str = "",
) -> str:
    """Add a Q/DQ pair, in the type of `zero`."""
    settings = new.constant(scale, np.float32), new.constant(zero, zero.dtype)
    levels = new.add("QuantizeLinear", name, *settings)
    return new.add("DequantizeLinear", levels, *settings, output=output)


def _weights_and_bias(
    new: Rewrite, node: NodeProto, input_mean: NDArray[np.float32]
) -> tuple[str, str]:
    """Rounded with a step for each filter. The bias takes back what that shifts the mean by."""
    weights = new.array(node.input[1])
    filters = weights.reshape(*weights.shape[:2], -1)
    steps = np.maximum(np.abs(filters).max((1, 2), keepdims=True), 1e-8) / WEIGHT_LEVELS
    levels = np.rint(filters / steps)
    bias = new.array(node.input[2]) if len(node.input) > 2 and node.input[2] else 0
    groups = attributes(node).get("group", 1)
    lost = (filters - levels * steps).sum(2).reshape(groups, -1, filters.shape[1])
    bias = bias + (lost @ input_mean.reshape(groups, -1, 1)).ravel()
    restored = new.add(
        "DequantizeLinear",
        new.constant(levels.reshape(weights.shape), np.int8),
        new.constant(steps.ravel(), np.float32),
        new.constant(np.zeros(len(weights)), np.int8),
        axis=0,
    )
    return restored, new.constant(bias, np.float32)
