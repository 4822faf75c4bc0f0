import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper

from jnn_deploy import Detector
from jnn_deploy._support import cache
from jnn_deploy.bundle import open_bundle
from jnn_deploy.bundle.hints import Quantisation
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.imaging.preprocess import prepare, prepare_all
from jnn_deploy.models.checkpoint import load_model
from jnn_deploy.models.finder import proposal
from jnn_deploy.optimize import fp16, graph, int8, winograd
from jnn_deploy.optimize.int8_onnxruntime import with_rounded_outputs
from jnn_deploy.optimize.sliding import as_convolution
from tests.reference.make_case import image
from tests.support import cases, plain
from tests.support.commands import ROOT

SAMPLES = ROOT / "examples" / "samples"


def chain(*weights):
    """1x1 convolutions, one after another."""
    nodes = [
        helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"conv{n}")
        for n in range(len(weights))
    ]
    ends = [
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, None)] for n in (0, len(weights))
    ]
    stored = [
        numpy_helper.from_array(np.float32(w)[..., None, None], f"w{n}")
        for n, w in enumerate(weights)
    ]
    return helper.make_model(
        helper.make_graph(nodes, "g", *ends, stored),
        opset_imports=[helper.make_opsetid("", 18)],
        ir_version=9,
    )


def weight_types(model):
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    return [types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]


def test_the_authors_frame_graph_has_no_query_convolution(case):
    bundle = open_bundle(case("authors-detector") / "det.json")
    assert 36.4 < bundle.manifest.graphs["frame"].gflop <= 36.6
    model = graph.load(bundle.graph_file("frame"))
    onnx.checker.check_model(model)
    from_frames = {"frames"}
    for node in model.graph.node:
        if node.op_type != "Shape" and from_frames & set(node.input):
            from_frames |= set(node.output)
        assert node.op_type != "Conv" or node.input[0] in from_frames
        assert node.op_type != "BatchNormalization"
        assert node.domain == ""
    half = weight_types(graph.load(bundle.graph_file("frame", "fp16")))
    assert half == [TensorProto.FLOAT16] * (len(half) - 1) + [TensorProto.FLOAT]


def test_fp16_spares_the_layers_around_an_overflow_and_the_head():
    eye = np.eye(2)
    feeds = {"x0": np.full((1, 2, 1, 1), 100, np.float32)}
    variant, spared = fp16.to_fp16(chain(eye, 1000 * eye, eye / 1000, eye, eye), [feeds])
    assert spared == ["conv1", "conv2"]
    is_half = [kind == TensorProto.FLOAT16 for kind in weight_types(variant)]
    assert is_half == [True, False, False, True, False]
    np.testing.assert_allclose(next(graph.observe(variant, [feeds], ()))["x5"], 100, rtol=1e-3)


def test_int8_is_symmetric_in_seven_bits_and_spares_a_sensitive_layer():
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.1, (64, 64)) for _ in range(4)]
    samples = [{"x0": rng.normal(0, 1, (1, 64, 40, 40)).astype(np.float32)} for _ in range(3)]
    samples[0]["x0"][0, 0, 0, 0] = 300  # one outlier takes the whole range
    weights[0][:, 0] = 0
    variant, spared = int8.to_int8(chain(*weights), samples)
    assert spared == ["conv0"]
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in variant.graph.initializer}
    restoring = [node for node in variant.graph.node if node.op_type == "DequantizeLinear"]
    assert all(
        stored[n.input[2]].dtype == np.int8 and not stored[n.input[2]].any() for n in restoring
    )
    assert [np.abs(stored[n.input[0]]).max() for n in restoring if n.input[0] in stored] == [63, 63]
    wanted = np.einsum("oc,nchw->nohw", np.linalg.multi_dot(weights[::-1]), samples[1]["x0"])
    for model in (variant, with_rounded_outputs(variant)):
        error = next(graph.observe(model, samples[1:2], ()))["x4"] - wanted
        assert 0.001 < error.std() / wanted.std() < 0.05


@pytest.mark.parametrize("m", [2, 3, 4, 6])
def test_winograds_matrices_compute_a_correlation(m):
    d = np.random.default_rng(m).normal(size=m + 2)
    g = np.array([0.3, -1.2, 2.0])
    data, taps, out = winograd.transforms(m)
    wanted = F.conv1d(torch.tensor(d)[None], torch.tensor(g)[None, None])[0]
    np.testing.assert_allclose(out @ ((taps @ g) * (data @ d)), wanted, atol=1e-12)


@torch.no_grad()
def test_one_winograd_graph_serves_every_size_and_batch(case):
    bundle = open_bundle(cases.manifest(case("correlation")))
    model = load_model(bundle.checkpoint()).model
    engine = CpuEngine(OnnxRuntime(bundle, "fp32", 2, winograd=True))
    rewritten = cache.path_for("winograd").parent.glob("*.onnx")
    assert any(b"winograd" in path.read_bytes() for path in rewritten)
    example = image(60, 40, 0)
    queries = [torch.tensor(x) for x in prepare_all([example], model.query_inputs).values()]
    bound = engine.bind([[engine.encode(example)]])
    for size, count in (((160, 90), 1), ((90, 200), 2), ((100, 100), 1)):
        frames = np.stack([prepare(image(*size, n), model.frame_input) for n in range(count)])
        np.testing.assert_allclose(
            engine.forward(frames, bound), model(torch.tensor(frames), queries), atol=1e-3
        )


def test_int8_of_the_shipped_model_finds_the_same_box_on_both_cpu_engines(tmp_path):
    for n in range(6):
        image(320, 180, n).save(tmp_path / f"{n}.png")
    bundle = export(
        None, Export(tmp_path / "out", precision="int8", calibration=tmp_path, trt=False)
    )
    boxes = []
    for backend, precision in (
        ("onnxruntime", "fp32"),
        ("onnxruntime", "auto"),
        ("openvino", "auto"),
    ):
        with Detector(open_engine(bundle.path, backend, "cpu", precision)) as detector:
            boxes.append(
                detector.detect(SAMPLES / "scene.png", detector.encode(SAMPLES / "box.png")).xyxy[0]
            )
    assert detector.manifest.precision == "int8"
    assert min(plain.iou(boxes[0], box) for box in boxes[1:]) > 0.8
    frame_graph = graph.load(bundle.graph_file("frame", "int8")).graph
    makers = {node.output[0]: node.op_type for node in frame_graph.node}
    stem = next(node for node in frame_graph.node if node.op_type == "Conv")
    assert [makers[name] for name in stem.input[:2]] == ["DequantizeLinear"] * 2


@pytest.mark.parametrize("in_int8", [False, True])
@pytest.mark.parametrize("count", [3, 6, 16, 18])
def test_templates_built_into_a_convolution_give_the_joints_logits(count, in_int8):
    rng = np.random.default_rng(count)
    cells = rng.uniform(-1, 1, (1, 4, 6, 7)).astype(np.float32)
    templates = rng.uniform(-0.5, 0.5, (count, 101)).astype(np.float32)
    model = as_convolution("cells", 4, templates, in_int8)
    if in_int8:
        model = with_rounded_outputs(model)
    logits = next(graph.observe(model, [{"cells": cells}], ()))["logits"]
    wanted = proposal.slide(torch.tensor(cells), torch.tensor(templates))[0]
    np.testing.assert_allclose(logits, wanted, atol=0.2 if in_int8 else 1e-4)


@pytest.mark.parametrize(("side", "padding"), [(6, 1), (7, 3), (4, 0)])
def test_a_stem_in_int8_reads_the_pictures_bytes_at_any_width(side, padding):
    rng = np.random.default_rng(side)
    kernels = rng.normal(0, 0.1, (64, 3, side, side)).astype(np.float32)
    weights = {"kernels": kernels, "top": np.float32(255), "half": np.float32(0.5)}
    nodes = [
        helper.make_node("Cast", ["bytes"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Div", ["planes", "top"], ["unit"]),
        helper.make_node("Sub", ["unit", "half"], ["x"]),
        helper.make_node(
            "Conv", ["x", "kernels"], ["y"], "stem", pads=[padding] * 4, strides=[4, 4]
        ),
    ]
    given = helper.make_tensor_value_info("bytes", TensorProto.UINT8, [1, "height", "width", 3])
    made = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "stem", [given], [made], stored),
        opset_imports=[helper.make_opsetid("", graph.OPSET)],
        ir_version=graph.IR_VERSION,
    )
    pictures = [rng.integers(0, 256, (1, 17, width, 3), np.uint8) for width in range(20, 24)]
    samples = [{"bytes": picture} for picture in pictures]
    variant, _ = int8.to_int8(model, samples, Quantisation(stems=True, head=True))
    rewritten = with_rounded_outputs(variant)
    assert "Cast" not in {node.op_type for node in rewritten.graph.node}
    for picture, seen in zip(pictures, graph.observe(rewritten, samples, ()), strict=True):
        x = torch.tensor(picture).permute(0, 3, 1, 2) / 255 - 0.5
        wanted = F.conv2d(x, torch.tensor(kernels), stride=4, padding=padding)
        np.testing.assert_allclose(seen["y"], wanted, atol=0.05)
