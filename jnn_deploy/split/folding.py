"""Neighbouring layers that can be one: batch norms go into the layer before them."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import TapeBuilder
from onnxscript.rewriter import pattern

from jnn_deploy.split.editing import Tape, apply_rules, new_name
from jnn_deploy.split.values import (
    Array,
    array,
    integers,
    is_constant,
    made_by,
    operands,
    optional_input,
    padded,
    rank,
    shape,
)


def fold_layers(model: ir.Model) -> None:
    rules = [
        _FoldIntoLayer.rule(layer, arithmetic)
        for layer in ("Conv", "Gemm")
        for arithmetic in ("Mul", "Add")
    ]
    pattern.RewriteRuleSet(rules).apply_to_model(model)
    RemoveUnusedNodesPass()(model)
    apply_rules(model, _padding_into_convolution, _linear_without_flattening, _idle_nan_guard)


class _FoldIntoLayer(pattern.RewriteRuleClassBase):
    """A constant scale or shift for each channel, into the weights and bias of a layer."""

    def __init__(self, layer: str, arithmetic: str) -> None:
        super().__init__(f"{arithmetic} into {layer}")
        self._layer = layer
        self._arithmetic = arithmetic

    def pattern(
        self, op: pattern.OpsetPatternBuilder, source: pattern.Var, amount: pattern.Var
    ) -> object:
        result = getattr(op, self._layer)(source, _allow_other_inputs=True, _outputs=["result"])
        return getattr(op, self._arithmetic)(result, amount)

    def check(  # type: ignore[override]
        self, context: object, result: ir.Value, amount: ir.Value, **_: ir.Value
    ) -> bool:
        layer = result.producer()
        assert layer is not None
        if not all(is_constant(value) for value in [*operands(layer)[1:], amount]):
            return False
        first, channels, *others = padded(shape(amount), rank(result))
        fits = rank(amount) <= rank(result) and channels in (1, shape(result)[1])
        return fits and {first, *others} == {1}

    def rewrite(  # type: ignore[override]
        self, op: TapeBuilder, source: ir.Value, result: ir.Value, amount: ir.Value
    ) -> ir.Value:
        layer = result.producer()
        assert layer is not None
        weights = array(operands(layer)[1])
        old_bias = optional_input(layer, 2)
        bias = np.zeros(len(weights), weights.dtype) if old_bias is None else array(old_bias)
        each = array(amount).reshape(-1)
        if self._arithmetic == "Mul":
            weights = np.multiply(weights, each.reshape(-1, *[1] * (weights.ndim - 1)))
            bias = np.multiply(bias, each)
        else:
            bias = np.add(bias, each)

        def stored(content: Array) -> ir.Value:
            return op.initializer(ir.tensor(content), name=new_name())

        return getattr(op, self._layer)(source, stored(weights), stored(bias), **layer.attributes)


def _padding_into_convolution(op: Tape, node: ir.Node) -> ir.Value | None:
    pad = made_by(operands(node)[0], "Pad") if node.op_type == "Conv" else None
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant":
        return None
    fill = optional_input(pad, 2)
    if fill is not None and (not is_constant(fill) or array(fill).any()):
        return None
    pads = np.reshape(integers(operands(pad)[1]), (2, -1))
    if pads[:, :2].any() or pads.min() < 0:
        return None
    spatial = pads[:, 2:].reshape(-1)
    total = spatial + node.attributes.get_ints("pads", [0] * len(spatial))
    return op.like(node, [operands(pad)[0], *node.inputs[1:]], pads=total.tolist())[0]


def _linear_without_flattening(op: Tape, node: ir.Node) -> ir.Value | None:
    """A linear layer on tokens is often exported on [tokens * batch, width], hiding the batch."""
    flattening = made_by(operands(node)[0], "Reshape") if node.op_type == "Gemm" else None
    if flattening is None:
        return None
    tokens = operands(flattening)[0]
    rows, features = shape(flattening.outputs[0])
    leading = [shape(tokens)[:count] for count in range(2, rank(tokens))]
    row_axes = [axes for axes in leading if math.prod(axes) == rows]
    if rows == 1 or not row_axes:
        return None
    tokens = op.reshape(tokens, (*row_axes[0], features))
    weights, *bias = operands(node)[1:]
    product = op.MatMul(tokens, op.constant(array(weights).T))
    return op.reshape(op.total([product, *bias]), shape(node.outputs[0]))


def _idle_nan_guard(op: Tape, node: ir.Node) -> ir.Value | None:
    """PyTorch's masked attention zeroes a row in which all is masked, which would be NaN.

    TensorRT fails to build that in FP16, so it goes where a constant mask has no such row.
    """
    if node.op_type != "Where":
        return None
    condition, _, weights = operands(node)
    check = made_by(condition, "IsNaN")
    softmax = made_by(weights, "Softmax")
    if check is None or softmax is None or operands(check)[0] is not weights:
        return None
    masking = made_by(operands(softmax)[0], "Add")
    if masking is None:
        return None
    scores, mask = operands(masking)
    if not (made_by(scores, "MatMul") and is_constant(mask)):
        return None
    is_open = np.broadcast_to(np.isfinite(array(mask)), shape(weights))
    return weights if is_open.any(softmax.attributes.get_int("axis", -1)).all() else None
