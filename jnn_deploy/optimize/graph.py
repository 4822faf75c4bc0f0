"""What the rewrites share: loading a graph, watching it run, and building its successor."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from jnn_deploy._support.telemetry import import_onnxruntime

Feeds = Mapping[str, np.ndarray]  # a graph's inputs by name, in their own dtypes
Attribute = int | float | str | Sequence[int]  # of a node that a rewrite adds
OPSET = 18
IR_VERSION = 9  # what the oldest supported ONNX Runtime and TensorRT read
PRODUCTS = ("Conv", "Gemm", "MatMul")  # the layers that gain from a lower precision
COUNTED = (*PRODUCTS, "ConvTranspose")  # the layers whose arithmetic `gflop` counts


def load(path: Path) -> ModelProto:
    """With any external weights inside it. onnx's own loader refuses hard-linked installs."""
    return parse(path.read_bytes(), lambda name: path.with_name(name).read_bytes())


def parse(content: bytes, read_beside: Callable[[str], bytes]) -> ModelProto:
    """As `load`. `read_beside` gives the content of a weights file by its name."""
    model = onnx.load_model_from_string(content)
    inlined = _inline_weights(model, functools.cache(read_beside))
    _fold_casts(model, inlined)
    return model


def _inline_weights(model: ModelProto, read: Callable[[str], bytes]) -> dict[str, TensorProto]:
    """Returns those that were external, by name."""
    inlined = {}
    for tensor in model.graph.initializer:
        if tensor.data_location == tensor.EXTERNAL:
            inlined[tensor.name] = tensor
            at = {entry.key: entry.value for entry in tensor.external_data}
            start = int(at["offset"])
            tensor.raw_data = read(at["location"])[start : start + int(at["length"])]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return inlined


def _fold_casts(model: ModelProto, weights: Mapping[str, TensorProto]) -> None:
    """Weights that are stored in another precision become plain ones, as the rewrites expect."""
    readers = Counter(name for node in model.graph.node for name in node.input)
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    for node in casts:
        if node.input[0] in weights and readers[node.input[0]] == 1:
            tensor = weights[node.input[0]]
            dtype = helper.tensor_dtype_to_np_dtype(attributes(node)["to"])
            values = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, node.output[0]))
            model.graph.node.remove(node)


def cast_bytes_first(model: ModelProto) -> None:
    """TensorRT documents uint8 for `Cast` alone, so shapes are read from the cast picture."""
    graph = model.graph
    for value in graph.input:
        readers = [node for node in graph.node if value.name in node.input]
        casts = [node for node in readers if node.op_type == "Cast"]
        if value.type.tensor_type.elem_type != TensorProto.UINT8 or not casts:
            continue
        for node in readers:
            if node.op_type == "Shape":
                node.input[0] = casts[0].output[0]
        first = NodeProto()
        first.CopyFrom(casts[0])
        graph.node.remove(casts[0])
        graph.node.insert(0, first)


def point_to_file(tensor: TensorProto, file: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in (("location", file), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def observe(
    model: ModelProto, samples: Iterable[Feeds], names: Iterable[str] | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """For each sample, the values of these tensors (or of all), with the inputs and outputs."""
    graph = model.graph
    if names is None:
        names = [name for node in graph.node for name in node.output]
    known = {value.name for value in (*graph.input, *graph.output, *graph.initializer)}
    extra = [name for name in dict.fromkeys(names) if name not in known]

    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.enable_cpu_mem_arena = False
    # They are outputs only while the session is made: a copy of the model would be large.
    own_count = len(graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    outputs = [value.name for value in graph.output]
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    del graph.output[own_count:]
    for feeds in samples:
        values = session.run(outputs, dict(feeds))
        yield {**feeds, **dict(zip(outputs, values, strict=True))}


def gflop(model: ModelProto, feeds: Feeds, operators: Collection[str] = COUNTED) -> float:
    """Multiplications and additions in the convolutions and matrix products."""
    products = [node for node in model.graph.node if node.op_type in operators]
    watched = [name for node in products for name in (*node.input, *node.output)]
    seen = next(observe(model, [feeds], watched))
    shapes = {name: value.shape for name, value in seen.items()}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    total = 0
    for node in products:
        data_shape = shapes[node.input[0]]
        weight_shape = shapes[node.input[1]]
        is_convolution = node.op_type.startswith("Conv")
        terms = math.prod(weight_shape[1:]) if is_convolution else data_shape[-1]
        # That many for each output value, or for each input value of a transposed convolution.
        counted_shape = data_shape if node.op_type == "ConvTranspose" else shapes[node.output[0]]
        total += 2 * terms * math.prod(counted_shape)
    return total / 1e9


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def last_products(model: ModelProto) -> set[str]:
    """The outputs of the products that no other product follows: a model's head."""
    feeding: set[str] = set()  # tensors whose values reach a product
    last: set[str] = set()
    for node in reversed(model.graph.node):
        followed = bool(feeding.intersection(node.output))
        if node.op_type in PRODUCTS and not followed:
            last.update(node.output)
        if node.op_type != "Shape" and (followed or node.op_type in PRODUCTS):
            feeding.update(node.input)
    return last


class Rewrite:
    """Collects the nodes that replace a model's. The model itself is left as it was."""

    def __init__(self, model: ModelProto, tag: str) -> None:
        self.model = model
        self._tag = tag  # begins the name of all that it adds
        self.nodes: list[NodeProto] = []
        self._integers: dict[str, str] = {}
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.weights[name])

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        """Add a weight, and return its name."""
        array = np.asarray(value, dtype)
        name = f"{self._tag}_constant{len(self.weights)}"
        if array.dtype == np.int64:  # shapes and indices repeat, and each slows loading
            name = self._integers.setdefault(repr(array.tolist()), name)
        self.weights[name] = numpy_helper.from_array(array, name)
        return name

    def add(self, op: str, *inputs: str, output: str = "", **settings: Attribute) -> str:
        """Add a node with one output, and return that output's name."""
        output = output or f"{self._tag}_{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], f"{output}_{op}", **settings))  # type: ignore[arg-type]
        return output

    def keep(self, node: NodeProto, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        """One of the model's nodes, between other tensors."""
        self.nodes.append(helper.make_node(node.op_type, [*inputs], [*outputs], node.name))
        self.nodes[-1].attribute.extend(node.attribute)

    def finish(self) -> ModelProto:
        """The new model, without what its outputs do not need."""
        source = self.model.graph
        needed = {value.name for value in source.output}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(nodes[::-1], source.name, source.input, source.output)
        model = helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version
        )
        model.graph.initializer.extend(w for name, w in self.weights.items() if name in needed)
        return model
