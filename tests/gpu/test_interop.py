"""What only a GPU can show. `pytest -m gpu` also runs the kernel and engine suites on it."""

import numpy as np
import pytest
import torch

from jnn_deploy import Detector
from jnn_deploy.bundle import SHIPPED, open_bundle
from tests.reference.make_case import image
from tests.support import cases
from tests.support.commands import ROOT, python

pytestmark = pytest.mark.gpu


@pytest.fixture
def setup(case):
    out = case("darknet")
    frame = np.array(image(200, 150, 5))
    with (
        Detector(out / "ckpt.pt", device="cpu") as cpu,
        Detector(out / "ckpt.pt", device="cuda") as gpu,
    ):
        query = gpu.encode(out / "query.png")
        yield gpu, query, frame, cpu.detect(frame, query)


def test_torch_frames_on_a_busy_stream(setup):
    detector, query, frame, wanted = setup
    source, side = torch.from_numpy(frame).cuda(), torch.cuda.Stream()
    for _ in range(4):
        with torch.cuda.stream(side):
            target = torch.zeros_like(source)
            torch.cuda._sleep(50_000_000)
            pending = detector.submit(target.copy_(source), query, stream=side)
            target.zero_()
        cases.assert_same(pending.wait(), wanted)


def test_cupy_frames_with_pitched_rows_and_results_on_the_gpu(setup):
    cupy = pytest.importorskip("cupy")
    detector, query, frame, wanted = setup
    pitched = cupy.zeros((150, 256, 3), cupy.uint8)[:, :200]
    pitched[:] = cupy.asarray(frame)
    rows = cupy.asarray(detector.submit(pitched, query).on_device())
    np.testing.assert_allclose(rows[:, :4].get(), wanted.xyxy, atol=0.05)


def test_the_hosts_tf32_settings_are_left_alone(setup):
    detector, query, frame, _ = setup
    before = torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision
    detector.detect(frame, query)
    assert before == (
        torch.backends.cudnn.conv.fp32_precision,
        torch.backends.cuda.matmul.fp32_precision,
    )


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_reduced_precision_on_trained_weights(precision):
    probe = open_bundle(SHIPPED).probe()
    with Detector(backend="torch", device="cuda", precision=precision) as detector:
        assert detector.engine.probe_error(probe) < probe.tolerance(precision)


def test_a_pycuda_host():
    pytest.importorskip("pycuda")
    samples = ROOT / "examples" / "samples"
    code = (ROOT / "examples" / "pycuda_host.py").read_text()
    assert "box" in python(code, samples / "box.png", samples / "scene.png")


def test_training_in_mixed_precision(tmp_path):
    from jnn_deploy.training.run import Data, Training, train
    from tests.support.datasets import pasting_folders

    job = Training(
        tmp_path / "run",
        "darknet",
        cases.NARROW["darknet"],
        epochs=1,
        steps=3,
        batch=2,
        device="cuda",
    )
    saved = torch.load(train(job, Data(**pasting_folders(tmp_path))))
    assert np.isfinite(saved["history"][0]["validation"])
