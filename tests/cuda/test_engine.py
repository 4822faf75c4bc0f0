"""What is particular to the GPU path, on the host's device. test_contract.py has the rest."""

import gc
import threading

import numpy as np
import pytest

from jnn_deploy import NV12, Detector, JnnError
from jnn_deploy.cuda import boxes
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.rows import ROW_BYTES
from jnn_deploy.engines import gpu as gpu_engine
from jnn_deploy.engines.gpu import CudaEngine
from jnn_deploy.engines.gpu import step as gpu_step
from jnn_deploy.errors import DeviceError
from jnn_deploy.geometry import postprocess
from jnn_deploy.search import stages
from jnn_deploy.search.stage import Stage
from jnn_deploy.video import Source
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
    gpu = detector.engine.gpu
    frames = clips.moving(4, (256, 256))
    for frame in frames[:3]:
        detector.detect(frame, RED)
    before = np.array([gpu.waits, gpu.replays, gpu.copied_bytes])
    pending = detector.submit(frames[3], RED)
    assert gpu.waits == before[0]
    assert pending.wait().xyxy.tolist() == [[192, 0, 255, 64]]
    assert gpu.replays == before[1] + 1
    # one is copied on the device, one comes back
    resized = 32 * 32 * 3
    rows = 16 * ROW_BYTES
    assert 0 < gpu.copied_bytes - before[2] - frames[3].nbytes - resized - rows < 1000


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
    monkeypatch.setattr(gpu_step, "_EARLY_ROWS", 3)
    assert len(detector.detect(np.full((64, 64, 3), spots.COLOURS["red"], np.uint8), RED)) == 16


def test_of_too_many_candidates_the_best_are_kept(detector, spotter, monkeypatch):
    for module in (boxes, postprocess):
        monkeypatch.setattr(module, "MAX_CANDIDATES", 3)
    frame = np.zeros((4, 4, 3), np.uint8)
    frame[..., 2] = 220 - 2 * np.random.default_rng(0).permutation(16).reshape(4, 4)
    best = [16 * (n % 4) for n in np.argsort(-frame[..., 2].astype(int).ravel())[:3]]
    for each in (detector, spotter):
        assert each.detect(frame.repeat(16, 0).repeat(16, 1), RED).xyxy[:, 0].tolist() == best


def test_graphs_and_buffers_are_bounded_by_bytes(detector, monkeypatch):
    monkeypatch.setattr(gpu_engine, "MAX_STEP_BYTES", 20 << 20)
    held = []
    for _ in range(3):
        for n in range(8):
            assert len(detector.detect(spots.frame((800 + n, 800), red=(1, 1)), RED)) == 1
        gc.collect()
        held.append(detector.engine.gpu.live_bytes)
    assert held[0] == held[2] < 20 << 20


def test_new_frame_sizes_and_queries_share_the_networks_context(detector):
    detector.detect(spots.frame(), RED)
    before = detector.engine.gpu.launchers
    for n, name in enumerate(spots.COLOURS):
        frame = spots.frame((80 + 4 * n, 64), **{name: (1, 1)})
        assert detector.detect(frame, spots.query(name)).names == [name]
    assert detector.engine.gpu.launchers == before


def test_results_on_the_gpu_need_no_allocation_each_and_carry_the_users_ids(detector):
    frame = spots.frame(red=(1, 1))
    queries = [RED, spots.query("green")]
    detector.submit(frame, queries).on_device()
    detector.submit(frame, queries).on_device()
    before = detector.engine.gpu.allocations
    rows = [detector.submit(frame, queries).on_device() for _ in range(5)]
    assert detector.engine.gpu.allocations == before
    assert [view(x.pointer, x.shape, x.dtype)[:, 5].tolist() for x in rows] == [[0]] * 5


@pytest.mark.parametrize(
    "part", [np.s_[..., 2::-1], np.s_[::-1, :, :3], np.s_[:, 64:128, :3], np.s_[::9, ::9, :3]]
)
def test_any_view_of_a_host_array_is_uploaded(detector, part):
    whole = np.zeros((576, 576, 4), np.uint8)
    frame = whole[part]
    height, width = frame.shape[:2]
    frame[:] = spots.frame((width, height), red=(2, 1))
    assert detector.detect(frame, RED).xyxy[:, :2].tolist() == [[width / 2, height / 4]]


def test_a_decoders_reused_surface_keeps_each_frames_boxes(detector):
    gpu = detector.engine.gpu
    surface = on_gpu(gpu, spots.frame())

    def decoder():
        for frame in clips.moving(12):
            view(surface.pointer, surface.shape, "u1")[:] = frame
            yield surface

    results = detector.stream(Source(decoder()), RED)
    assert [r.detections.xyxy[0, 0] for r in results] == [16 * (n % 4) for n in range(12)]


def test_a_frame_on_another_gpu_is_refused(detector):
    frame = on_gpu(detector.engine.gpu, spots.frame())
    detector.engine.gpu.elsewhere[frame.pointer + 2] = 1
    with pytest.raises(JnnError, match="on cuda:1 and the engine on cuda:0"):
        detector.detect(frame, RED)


def test_a_failed_capture_is_told_once_and_a_failed_run_is_no_warm_up(
    detector, monkeypatch, caplog
):
    gpu = detector.engine.gpu
    captures = []
    frame = spots.frame(red=(1, 1))

    def fail(*args):
        captures.append(args)
        raise DeviceError("CUDA failed")

    detector.encode(RED)
    with monkeypatch.context() as patch, pytest.raises(DeviceError):  # noqa: PT012
        patch.setattr(gpu, "launch", fail)
        detector.detect(frame, RED)
    captures.clear()
    monkeypatch.setattr(gpu, "capture", fail)
    for wanted in (0, 1, 1, 1):
        assert detector.detect(frame, RED).names == ["red"]
        assert len(captures) == wanted
    assert caplog.text.count("CUDA graphs are off") == 1


def test_taking_a_dlpack_frame_waits_for_another_threads_turn(detector):
    pytest.importorskip("cuda.core")
    pixels = spots.frame()
    asked = threading.Event()

    class Tensor:
        def __dlpack_device__(self):
            return (
                (1, 0) if threading.current_thread() is taker and seen else (seen.append(1) or 2, 0)
            )

        def __dlpack__(self, **options):
            asked.set()
            return pixels.__dlpack__()

    seen = []
    taker = threading.Thread(target=lambda: detector.engine.take(Tensor(), "bgr"))
    with detector.engine.turn():
        taker.start()
        assert not asked.wait(0.3)
    taker.join()
    assert asked.is_set()


def test_a_stream_batches_sources_of_different_sizes(detector, monkeypatch):
    sizes = []
    submit = detector.engine.submit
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


@pytest.mark.parametrize("layout", ["bgr", "rgb", "nv12"])
def test_a_stage_that_reads_pixels_gets_a_gpu_frames_own(detector, monkeypatch, layout):
    seen = []

    class Looking(Stage):
        reads_pixels = True

        def is_needed(self):
            return True

        def __call__(self, frame, rows):
            seen.append(frame)
            return rows

    monkeypatch.setattr(stages, "STAGES", [Looking])
    gpu = detector.engine.gpu
    pixels = np.random.default_rng(0).integers(0, 256, (46, 70, 3), np.uint8)
    if layout == "nv12":  # grey, so that each channel is the luma
        pixels[:] = pixels[..., :1]
        planes = np.vstack([pixels[..., 0], np.full((23, 70), 128, np.uint8)])
        detector.detect(NV12(on_gpu(gpu, planes), full_range=True), RED)
    else:
        detector.detect(on_gpu(gpu, pixels), RED, color=layout)
    np.testing.assert_array_equal(seen[0], pixels)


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
