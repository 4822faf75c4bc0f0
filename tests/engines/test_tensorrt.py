"""Real builds with TensorRT-RTX, and the runner's Python against a stand-in for the GPU's half."""

import logging
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy.bundle import SHIPPED, open_bundle
from jnn_deploy.bundle.manifest import Plan
from jnn_deploy.engines import choice
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.errors import DeviceError
from jnn_deploy.export import exporting
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.optimize import graph
from jnn_deploy.optimize.tensorrt import TensorRt, profile_for
from tests.support import cases
from tests.support.commands import ROOT, refuses, succeeds
from tests.support.host_gpu import OnDevice
from tests.support.marks import Scene, iou, mark


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        *((family, "fp16") for family in cases.NARROW),
        ("darknet", "int8"),
        ("shipped", "fp16"),
        ("identity", "fp16"),
        *(pytest.param("kinds", each, marks=pytest.mark.slow) for each in ("fp16", "int8")),
        pytest.param("shipped", "int8", marks=pytest.mark.slow),
    ],
)
def test_real_plans_are_built(rtx, case, tmp_path, family, precision):
    source = SHIPPED if family == "shipped" else cases.manifest(case(family))
    calibration = case("darknet") if precision == "int8" and family != "kinds" else None
    bundle = export(source, Export(tmp_path, "m", precision, calibration, trt=True, max_batch=2))
    assert [plan.graph for plan in bundle.plans()] == list(bundle.manifest.roles)
    for plan in bundle.plans():
        assert (plan.precision, plan.version, plan.max_batch) == (precision, rtx.__version__, 2)
        assert bundle.file(plan.file).read_bytes()[1:4] == b"trt"  # trtexec loads it as it is


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 7), (9, 0), (10, 0)])
def test_rtx_is_passed_over_on_a_gpu_that_it_cannot_serve(rtx, host_gpu, monkeypatch, capability):
    gpu = host_gpu()
    gpu.capability = capability
    with pytest.raises(JnnError, match=r"does not run these models on the host.*\[tensorrt\]"):
        TensorRt.find(gpu)
    monkeypatch.setitem(sys.modules, "tensorrt", rtx)
    assert TensorRt.find(gpu, ("tensorrt_rtx", "tensorrt")).runtime == "tensorrt"


@pytest.mark.parametrize("capability", [(8, 6), (8, 9), (12, 0), (12, 1)])
def test_rtx_builds_an_fp32_product_for_each_gpu_that_it_takes(rtx, host_gpu, capability):
    gpu = host_gpu()
    bundle = open_bundle()
    gpu.capability = capability
    builder = TensorRt.find(gpu)
    plan = Plan("peaks", "peaks.trt", "fp32", builder.runtime, builder.version, "", 1, 1)
    built = builder.build(bundle.graph_file("peaks"), profile_for(bundle.manifest, plan))
    assert built[1:4] == b"trt"
    assert (builder.target == TensorRt.find(None).target) == (capability != (12, 1))


def test_with_no_tensorrt(tiny, monkeypatch):
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "No TensorRT engine will be built" in succeeds("export", tiny / "det.json").stderr
    assert "[tensorrt]" in refuses("export", tiny / "det.json", "--trt")


@pytest.fixture
def planned(rtx, case, tmp_path, host_gpu, monkeypatch):
    """A bundle with real plans, whose loading and running is handed to ONNX Runtime."""
    tiny = shutil.copytree(case("planned"), tmp_path / "planned")
    gpu = host_gpu()
    monkeypatch.setattr(exporting, "find_gpu", lambda: gpu)
    monkeypatch.setattr(choice, "open_gpu", lambda ordinal: gpu)
    bundle = open_bundle(tiny / "det.json")
    inner = OnnxRuntime(bundle, "fp32", 1)

    def like(real, **members):
        assert all(hasattr(real, name) for name in members)
        return SimpleNamespace(**members)

    def context(role):
        shapes = {}
        pointers = {}
        frozen = []

        def setter(table):
            def put(name, value):
                assert not frozen, "a captured context was changed"
                table[name] = value
                return True

            return put

        def set_shape(name, shape):
            most = 4 if name == "frames" else 1 if role == "query" else 2
            return shape[0] <= most and setter(shapes)(name, shape)

        def execute(stream):
            frozen.extend([True] * (stream in gpu._capturing))
            described = bundle.manifest.graphs[role]
            arrays = {}
            sizes = {
                "frames": shapes.get("frames", [0])[0],
                "queries": shapes[described.inputs[-1].name][0],
            }
            for t in (*described.inputs, *described.outputs):
                arrays[t.name] = SimpleNamespace(
                    pointer=pointers[t.name], shape=t.sized(sizes), dtype=t.dtype
                )
            runner = OnDevice(inner, gpu)
            runner.stream = stream
            runner.launcher(role)(arrays)
            return True

        return like(
            rtx.IExecutionContext,
            set_device_memory=lambda pointer, size: None,
            update_device_memory_size_for_shapes=lambda: 512,
            set_input_shape=set_shape,
            set_tensor_address=setter(pointers),
            execute_async_v3=execute,
            is_stream_capturable=lambda stream: True,
        )

    contents = {plan.graph: bundle.file(plan.file).read_bytes() for plan in bundle.plans()}

    def load(content):
        role = next(role for role, known in contents.items() if known == content)
        cache = like(
            rtx.IRuntimeCache, serialize=lambda: b"kernels", deserialize=lambda content: True
        )
        config = like(
            rtx.IRuntimeConfig,
            set_execution_context_allocation_strategy=lambda strategy: None,
            dynamic_shapes_kernel_specialization_strategy=None,
            create_runtime_cache=lambda: cache,
            set_runtime_cache=lambda cache: True,
        )
        return like(
            rtx.ICudaEngine,
            create_runtime_config=lambda: config,
            create_execution_context=lambda config: context(role),
        )

    runtime = like(rtx.Runtime, deserialize_cuda_engine=load)
    monkeypatch.setattr(rtx, "Runtime", lambda logger: runtime)
    return SimpleNamespace(folder=tiny, gpu=gpu, inner=inner, contents=contents)


def test_the_runner_keeps_to_the_profile_and_is_captured(planned):
    out = planned.folder
    frames = [out / "target.png"] * 5
    with Detector(out / "det.json") as detector, Detector(out / "ckpt.pt", device="cpu") as eager:
        assert "TensorRT-RTX" in str(detector.engine)
        queries = [detector.encode(out / f"{stem}.png") for stem in ("query", "other", "target")]
        wanted = eager.detect(frames[0], queries, 0.7)
        for _ in range(3):
            cases.assert_same(detector.detect_batch(frames, queries, 0.7)[4], wanted)
    assert planned.gpu.replays == 2


def test_plans_for_another_version_are_built_again_once(planned, caplog, monkeypatch):
    path = planned.folder / "det.json"
    built = []
    bundle = open_bundle(path)
    path.write_text(path.read_text().replace(bundle.manifest.plans[0].version, "0.9"))
    roles = iter(bundle.manifest.roles)

    def build(self, source, profile):
        role = next(roles)
        built.append(role)
        return planned.contents[role]

    monkeypatch.setattr("jnn_deploy.optimize.tensorrt.TensorRt.build", build)
    with caplog.at_level(logging.WARNING, "jnn_deploy"):
        assert [open_engine(path).backend.name for _ in range(2)] == ["tensorrt"] * 2
    assert built == list(bundle.manifest.roles)
    assert f"jnn-export {path} --trt" in caplog.text


def test_an_engine_that_fails_the_probe_is_refused(planned, monkeypatch, tmp_path):
    monkeypatch.setenv("JNN_CACHE_DIR", str(tmp_path / "new"))
    right = planned.inner.run
    monkeypatch.setattr(planned.inner, "run", lambda *a: [x + np.float32(0.1) for x in right(*a)])
    with pytest.raises(JnnError, match="differs from the trained model"):
        open_engine(planned.folder / "det.trt")


def test_the_builder_for_tensorrt_itself_keeps_its_timings(rtx, tiny, host_gpu, monkeypatch):
    """TensorRT-RTX does the building, under the other's name and with a stand-in for the cache."""
    given = []
    cache = SimpleNamespace(serialize=lambda: b"timings")
    config = rtx.IBuilderConfig
    monkeypatch.setattr(
        config, "create_timing_cache", lambda _, old: given.append(old) or cache, raising=False
    )
    monkeypatch.setattr(config, "set_timing_cache", lambda *args: True, raising=False)
    monkeypatch.setitem(sys.modules, "tensorrt", rtx)
    monkeypatch.setattr(exporting, "find_gpu", host_gpu)
    plans = export(tiny / "det.json", Export(trt=True)).plans()
    assert [(plan.runtime, plan.gpu) for plan in plans] == [("tensorrt", "the host")] * 2
    assert given == [b"", b"timings"]


@pytest.mark.parametrize("family", [*cases.NARROW, "shipped", "format 1"])
def test_only_a_cast_reads_bytes(case, tmp_path, family):
    if family == "format 1":
        bundle = export(ROOT / "tests/formats/1/det.json", Export(tmp_path, trt=False))
    else:
        bundle = open_bundle(None if family == "shipped" else cases.manifest(case(family)))
    for key, described in bundle.manifest.graphs.items():
        pictures = {tensor.name for tensor in described.inputs if tensor.dtype == "uint8"}
        nodes = graph.load(bundle.graph_file(*key.split("."))).graph.node
        assert {node.op_type for node in nodes if pictures & set(node.input)} <= {"Cast"}


def test_a_build_that_nobody_asked_for_may_fail(rtx, tiny, monkeypatch):
    def fail(*args):
        raise JnnError("TensorRT could not build it")

    monkeypatch.setattr(TensorRt, "build", fail)
    assert "no new TensorRT engine" in succeeds("export", tiny / "det.json", "--name", "b").stderr
    assert open_bundle(tiny / "b.json").plans() == []
    assert "could not build" in refuses("export", tiny / "det.json", "--trt")


@pytest.mark.parametrize("family", ["darknet", "correlation", "kinds", "shipped"])
def test_no_graph_has_what_an_older_tensorrt_runs_as_a_loop(case, family):
    bundle = open_bundle(None if family == "shipped" else cases.manifest(case(family)))
    for key in bundle.manifest.graphs:
        nodes = graph.load(bundle.graph_file(*key.split("."))).graph.node
        assert not {"CumSum", "Loop", "Scan"} & {node.op_type for node in nodes}, key


def test_every_run_for_a_query_of_many_turns_fits_its_profile():
    engine = cases.finder_engine()
    outside = []

    def watch(role, feeds):
        profile = profile_for(engine.manifest, Plan(role, "", "fp32", "", "", "", 1, 1))
        for name, (least, _, most) in profile.items():
            shape = np.array(feeds[name].shape)
            if (shape < least).any() or (shape > most).any():
                outside.append((role, name, feeds[name].shape))

    engine.watch = watch
    scene = Scene((160, 160))
    corners = scene.put("word", (80, 80), 110, 135)  # among the last of its 144 templates
    with Detector(engine) as detector:
        found = detector.detect(scene.pixels, Query("word", (mark("word"),), turns=16, rotation=20))
    assert outside == []
    assert iou(found.xyxy[0], corners) > 0.8


def test_a_shape_outside_the_profile_is_no_fault_of_the_device(planned):
    engine = open_engine(planned.folder / "det.trt")
    (picture,) = engine.manifest.graphs["query"].inputs
    with pytest.raises(JnnError, match=r"query plan does not take .* \(2, ") as raised:
        engine.run("query", {picture.name: np.zeros(picture.sized({"queries": 2}), np.uint8)})
    assert not isinstance(raised.value, DeviceError)
    assert engine.probe_error(open_bundle(planned.folder / "det.json").probe()) < 1e-3
