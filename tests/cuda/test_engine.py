"""What is particular to the GPU path, on the host's device. test_contract.py has the rest."""

import gc

import numpy as np
import pytest

from jnn_deploy import NV12, Detector, JnnError
from jnn_deploy.cuda import boxes
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.engines import gpu_step as step
from jnn_deploy.engines.gpu import MAX_STEPS, CudaEngine
from jnn_deploy.errors import DeviceError
from jnn_deploy.imaging import postprocess
from tests.support import clips, spots
from tests.support.host_gpu import Foreign, OnDevice, view

RED = spots.query("red")


@pytest.fixture
def detector(host_gpu):
    with Detector(CudaEngine(OnDevice(spots.Spots(), host_gpu(), max_batch=4))) as detector:
        yield detector
        detector.engine.gpu.assert_no_overrun()


def on_gpu(gpu, pixels):
    with gpu.active():
        return DeviceArray.upload(gpu, gpu.stream(), pixels)


def test_a_warm_call_is_one_upload_and_one_graph_with_no_wait(detector):
    gpu, frames = detector.engine.gpu, clips.moving(4, (256, 256))
    for frame in frames[:3]:
        detector.detect(frame, RED)
    before = np.array([gpu.waits, gpu.replays, gpu.copied_bytes])
    pending = detector.submit(frames[3], RED)
    assert gpu.waits == before[0]
    assert pending.wait().xyxy.tolist() == [[192, 0, 255, 64]]
    assert gpu.replays == before[1] + 1
    assert 0 < gpu.copied_bytes - before[2] - frames[3].nbytes < 1000


def test_a_replay_reads_the_new_frames_pointer_and_colour_order(detector):
    for n, frame in enumerate(clips.moving(8)):
        color = "rgb" if n % 3 else "bgr"
        given = on_gpu(detector.engine.gpu, frame[..., ::-1] if n % 3 else frame)
        assert detector.detect(given, RED, color=color).xyxy[:, 0].tolist() == [16 * (n % 4)]
    assert detector.engine.gpu.replays == 7


@pytest.mark.parametrize("told", ["by argument", "by the array"])
def test_work_is_ordered_with_the_callers_stream(detector, told):
    gpu = detector.engine.gpu
    ready, blank, target = (
        on_gpu(gpu, x) for x in (spots.frame(red=(2, 1)), spots.frame(), spots.frame())
    )
    with gpu.active():
        theirs = gpu.stream()
        gpu.copy(theirs, target.pointer, ready.pointer, ready.nbytes)  # not done yet
        if told == "by argument":
            pending = detector.submit(target, RED, stream=theirs)
            gpu.copy(theirs, target.pointer, blank.pointer, blank.nbytes)  # must not overtake
            gpu.wait(gpu.record(theirs))
        else:
            pending = detector.submit(Foreign(target, target.shape, stream=theirs), RED)
    assert pending.wait().xyxy.tolist() == [[32, 16, 48, 32]]


def test_results_left_on_the_gpu_own_their_memory(detector):
    frames = [spots.frame(red=(1, 1)), spots.frame(), spots.frame(red=(0, 2))]
    arrays = detector.submit_batch(frames, RED).on_device()
    for _ in range(3):
        detector.detect_batch(frames[::-1], RED)
    rows = [view(x.pointer, x.shape, x.dtype)[:, :4].tolist() for x in arrays]
    assert rows == [[[16, 16, 32, 32]], [], [[0, 32, 16, 48]]]


def test_more_boxes_than_come_back_unasked(detector, monkeypatch):
    monkeypatch.setattr(step, "_EARLY_ROWS", 3)
    assert len(detector.detect(np.full((64, 64, 3), spots.COLOURS["red"], np.uint8), RED)) == 16


def test_too_many_candidates_is_an_error_and_no_overrun(detector, monkeypatch):
    for module in (boxes, postprocess):
        monkeypatch.setattr(module, "MAX_CANDIDATES", 10)
    with pytest.raises(JnnError, match="16 boxes passed"):
        detector.detect(np.full((64, 64, 3), spots.COLOURS["red"], np.uint8), RED)
    assert len(detector.detect(spots.frame(red=(0, 0)), RED)) == 1


def test_graphs_and_buffers_are_bounded(detector):
    held = []
    for _ in range(3):
        for n in range(MAX_STEPS + 2):
            assert len(detector.detect(spots.frame((40 + n, 40), red=(1, 1)), RED)) == 1
        gc.collect()
        held.append(detector.engine.gpu.live_bytes)
    assert held[0] == held[2]


def test_a_stream_batches_sources_of_different_sizes(detector, monkeypatch):
    sizes, submit = [], detector.engine.submit
    monkeypatch.setattr(
        detector.engine,
        "submit",
        lambda frames, *a: sizes.append({f.shape for f in frames}) or submit(frames, *a),
    )
    sources = {"a": iter(clips.moving(12)), "b": iter(clips.moving(9, (128, 32)))}
    results = list(detector.stream(sources, RED))
    for name, count, cell in (("a", 12, 16), ("b", 9, 32)):
        own = [(r.index, r.detections.xyxy[0, 0]) for r in results if r.source == name]
        assert own == [(n, n % 4 * cell) for n in range(count)]
    assert max(map(len, sizes)) == 2


def test_a_gpu_fault_ends_a_stream(detector, monkeypatch):
    def fault(event):
        raise DeviceError("CUDA failed with CUDA_ERROR_ILLEGAL_ADDRESS")

    with monkeypatch.context() as patch:
        patch.setattr(detector.engine.gpu, "wait", fault)
        with pytest.raises(DeviceError):
            list(detector.stream([iter(clips.moving(5)), iter(clips.moving(5))], RED))


def test_wrong_gpu_frames(detector, spotter):
    gpu = detector.engine.gpu
    with pytest.raises(JnnError, match="uint8 GPU array, got float32"):
        detector.detect(on_gpu(gpu, np.zeros((8, 8, 3), np.float32)), RED)
    with pytest.raises(JnnError, match=r"got \(3, 8, 8\)"):
        detector.detect(on_gpu(gpu, np.zeros((3, 8, 8), np.uint8)), RED)
    with pytest.raises(JnnError, match="expected NV12"):
        detector.detect(NV12(on_gpu(gpu, np.zeros((8, 8), np.uint8))), RED)
    with pytest.raises(JnnError, match="device='cuda'"):
        spotter.detect(on_gpu(gpu, spots.frame()), RED)


def test_dlpack_gives_the_pointer_and_strides(detector):
    pytest.importorskip("cuda.core")
    pixels = np.zeros((64, 80, 3), np.uint8)[:, 8:72]  # host memory is this device's memory
    pixels[:] = spots.frame(red=(3, 2))

    class Tensor:
        def __dlpack_device__(self):
            calls.append(None)
            return (2, 0) if len(calls) == 1 else (1, 0)  # no real GPU is there to be looked up

        def __dlpack__(self, **options):
            return pixels.__dlpack__()

    calls = []
    assert detector.detect(Tensor(), RED).xyxy.tolist() == [[48, 32, 63, 48]]
