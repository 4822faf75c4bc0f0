"""An INT8 variant, rewritten so that ONNX Runtime computes it in integers on a CPU."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from jnn_deploy.optimize.graph import Rewrite, attributes
from jnn_deploy.optimize.int8 import RANGES, add_round_trip

_MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators


class _ScaledBytes(NamedTuple):
    """A float tensor that is no more than a picture's bytes, scaled and shifted."""

    levels: str  # the uint8 tensor
    step: float = 1.0
    zero: float = 0.0  # the level that stands for 0


def with_rounded_outputs(model: ModelProto, saturates: bool = False) -> ModelProto:
    """For ONNX Runtime, which computes a layer in integers only if its output is rounded too.

    The variant itself has no such pairs, because they stop TensorRT from fusing activations.
    Where the CPU `saturates`, weights of 8 bits become unsigned, which it adds exactly.
    """
    return _OutputRounding(model, saturates).rewritten()


class _OutputRounding(Rewrite):
    """See `with_rounded_outputs`."""

    def __init__(self, model: ModelProto, saturates: bool) -> None:
        super().__init__(model, "rounded")
        self._saturates = saturates
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._ranges: dict[str, list[float]] = json.loads(metadata.get(RANGES, "{}"))
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._readers: dict[str, list[str]] = defaultdict(list)  # the operators that read a tensor
        for node in model.graph.node:
            for name in node.input:
                self._readers[name].append(node.op_type)
        self._steps: dict[str, np.float32 | NDArray[np.float32]] = {}  # of each rounded activation
        self._stand_ins: dict[str, str] = {}  # for tensors that are no longer made
        self._pictures = {
            value.name: _ScaledBytes(value.name)
            for value in model.graph.input
            if value.type.tensor_type.elem_type == TensorProto.UINT8
        }

    def rewritten(self) -> ModelProto:
        for node in self.model.graph.node:
            self._visit(node, [self._stand_ins.get(name, name) for name in node.input])
        for output in self.model.graph.output:
            if output.name in self._stand_ins:
                self.add("Identity", self._stand_ins[output.name], output=output.name)
        model = self.finish()
        model.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
        return model

    def _visit(self, node: NodeProto, inputs: list[str]) -> None:
        op = node.op_type
        output = node.output[0]
        picture = self._pictures.get(inputs[0]) if inputs else None
        if picture and inputs[0] not in self._steps:
            self._follow_picture(node, picture)
        if op == "MatMul" and self._is_dequantised(node.input[1]):
            self._dynamic_product(node, inputs[0])
        elif op == "QuantizeLinear" and picture and 0 <= picture.zero <= 255:
            self._picture_input(node, picture)
        elif op == "QuantizeLinear" and inputs[0] not in self._steps:
            self._unsigned_input(node, inputs[0])
        elif op in ("QuantizeLinear", "DequantizeLinear") and inputs[0] in self._steps:
            self._stand_ins[output] = inputs[0]  # it is rounded already
        elif op == "Relu" and self._is_clipped_at_zero(node.input[0]):
            self._stand_ins[output] = inputs[0]
        elif output in self._ranges:
            self._integer_layer(node, inputs)
        elif op == "MaxPool" and inputs[0] in self._steps:
            self._integer_pool(node, inputs)
        else:
            self.keep(node, inputs, node.output)

    def _is_dequantised(self, name: str) -> bool:
        return name in self._makers and self._makers[name].op_type == "DequantizeLinear"

    def _is_clipped_at_zero(self, name: str) -> bool:
        """A rounded output that only a ReLU reads gets a range from zero, which replaces that."""
        return name in self._ranges and self._readers[name] == ["Relu"]

    def _is_never_negative(self, name: str) -> bool:
        maker = self._makers.get(name)
        if maker is not None and maker.op_type == "Add":
            return all(map(self._is_never_negative, maker.input))
        return maker is not None and maker.op_type == "Relu"

    def _dynamic_product(self, node: NodeProto, data: str) -> None:
        levels, step, zero = self._makers[node.input[1]].input
        if self._saturates:
            levels = self._unsigned(levels)
            zero = self._unsigned(zero)
        self.add(
            "DynamicQuantizeMatMul",
            data,
            levels,
            step,
            zero,
            output=node.output[0],
            domain=_MICROSOFT,
        )

    def _unsigned(self, weights: str) -> str:
        return self.constant(self.array(weights).astype(np.int16) + 128, np.uint8)

    def _follow_picture(self, node: NodeProto, picture: _ScaledBytes) -> None:
        """Note the node's output, if that is still only the picture's bytes."""
        op = node.op_type
        output = node.output[0]
        if op == "Cast" and attributes(node)["to"] == TensorProto.FLOAT:
            self._pictures[output] = picture
        elif op == "Transpose":
            levels = self.add(op, picture.levels, **attributes(node))
            self._pictures[output] = picture._replace(levels=levels)
        elif op in ("Div", "Sub") and self._is_positive_number(node.input[1]):
            number = self.array(node.input[1]).item()
            if op == "Div":
                self._pictures[output] = picture._replace(step=picture.step / number)
            else:
                self._pictures[output] = picture._replace(zero=picture.zero + number / picture.step)

    def _is_positive_number(self, name: str) -> bool:
        return name in self.weights and self.array(name).ndim == 0 and self.array(name).item() > 0

    def _picture_input(self, node: NodeProto, picture: _ScaledBytes) -> None:
        """The layer reads the bytes themselves, so the picture never becomes floats."""
        restored = self._restored(picture)
        self._stand_ins[node.output[0]] = restored
        self._steps[restored] = np.float32(picture.step)
        self._pictures[restored] = picture

    def _restored(self, picture: _ScaledBytes) -> str:
        step = self.constant(picture.step, np.float32)
        zero = self.constant(round(picture.zero), np.uint8)
        return self.add("DequantizeLinear", picture.levels, step, zero)

    def _folded_convolution(
        self, node: NodeProto, picture: _ScaledBytes, bias: str, output: str
    ) -> None:
        """The same convolution, with each stride of pixels along a row taken as one pixel.

        ONNX Runtime's quick integer kernel needs a multiple of four channels.
        """
        top, left, bottom, right = attributes(node)["pads"]
        stride_down, stride = attributes(node)["strides"]
        levels, *rounding = self._makers[node.input[1]].input
        kernels = self.array(levels)
        filters, channels, height, width = kernels.shape
        kernels = np.pad(kernels, [(0, 0), (0, 0), (0, 0), (0, -width % stride)])
        kernels = kernels.reshape(filters, channels, height, -1, stride).transpose(0, 4, 1, 2, 3)
        kernels = kernels.reshape(filters, stride * channels, height, -1)
        weights = self.add("DequantizeLinear", self.constant(kernels, np.int8), *rounding, axis=0)

        # Rows are padded on the right up to the end of the last step's kernel.
        pixels = self.add("Transpose", picture.levels, perm=[0, 2, 3, 1])
        length = self.add("Shape", pixels, start=2, end=3)
        travel = self.add("Add", length, self.constant([left + right - width]))
        unreached = self.add("Mod", travel, self.constant([stride]))
        after = self.add("Sub", self.constant([right + -width % stride]), unreached)
        pads = self.add(
            "Concat", self.constant([0, 0, left, 0, 0, 0]), after, self.constant([0]), axis=0
        )
        padded = self.add("Pad", pixels, pads, self.constant(round(picture.zero), np.uint8))
        folded = self.add("Reshape", padded, self.constant([0, 0, -1, stride * channels]))
        data = self._restored(
            picture._replace(levels=self.add("Transpose", folded, perm=[0, 3, 1, 2]))
        )
        self.add(
            "Conv",
            data,
            weights,
            bias,
            output=output,
            pads=[top, 0, bottom, 0],
            strides=[stride_down, 1],
        )

    def _unsigned_input(self, node: NodeProto, data: str) -> None:
        """ONNX Runtime converts signed bytes itself only where they have one reader."""
        step = self.array(node.input[1])
        zero = np.uint8(128)
        if self._is_never_negative(node.input[0]):  # then it has twice as many levels
            step = step * np.float32(127 / 255)
            zero = np.uint8(0)
        rounded = add_round_trip(self, data, step, zero)
        self._stand_ins[node.output[0]] = rounded
        self._steps[rounded] = step

    def _integer_layer(self, node: NodeProto, inputs: list[str]) -> None:
        """With its bias in 32-bit integers, and its output rounded."""
        output = node.output[0]
        weight_steps = self.array(self._makers[node.input[1]].input[1])
        bias_steps = self._steps[inputs[0]] * weight_steps
        bias_levels = np.rint(self.array(node.input[2]) / bias_steps.astype(np.float64))
        bias = self.add(
            "DequantizeLinear",
            self.constant(bias_levels.clip(-(2**30), 2**30), np.int32),
            self.constant(bias_steps, np.float32),
            axis=0,
        )
        picture = self._pictures.get(inputs[0])
        if picture and _is_foldable(node, self.array(self._makers[node.input[1]].input[0])):
            self._folded_convolution(node, picture, bias, f"{output}_exact")
        else:
            self.keep(node, [*inputs[:2], bias], [f"{output}_exact"])

        low, high = self._ranges[output]
        if self._is_clipped_at_zero(output):
            low = 0
        step = np.float32(max(high - low, 1e-12) / 255)
        self._steps[output] = step
        add_round_trip(self, f"{output}_exact", step, np.uint8(round(-low / step)), output)

    def _integer_pool(self, node: NodeProto, inputs: list[str]) -> None:
        """Its output is rounded as its input was, so that it pools bytes."""
        output = node.output[0]
        self.keep(node, inputs, [f"{output}_pooled"])
        dequantise = next(each for each in reversed(self.nodes) if each.output[0] == inputs[0])
        zero = self.array(dequantise.input[2])
        self._steps[output] = self._steps[inputs[0]]
        add_round_trip(self, f"{output}_pooled", self._steps[output], zero, output)


def _is_foldable(node: NodeProto, kernels: NDArray[np.int8]) -> bool:
    """A plain convolution of a colour picture, with a stride of four."""
    settings = attributes(node)
    is_plain = "pads" in settings and max(settings.get("dilations", [1])) == 1
    return (
        is_plain
        and kernels.ndim == 4
        and kernels.shape[1] == 3
        and settings.get("strides") == [4, 4]
    )
