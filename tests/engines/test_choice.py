import logging
import sys

import pytest

from jnn_deploy import Detector, JnnError, Recognizer
from jnn_deploy.engines import choice, openvino, race
from jnn_deploy.engines.choice import open_engine
from tests.support import cases
from tests.support.commands import python


@pytest.fixture(autouse=True)
def _no_gpu_and_no_memory(monkeypatch, tmp_path):
    def missing(ordinal):
        raise JnnError("no NVIDIA GPU was found")

    monkeypatch.setattr(choice, "open_gpu", missing)
    monkeypatch.setenv("JNN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize(("cpu", "wanted"), [(["fp32", "bf16"], "bf16"), (["fp32"], "fp32")])
def test_an_fp16_bundle_runs_in_bf16_where_the_cpu_has_it(case, monkeypatch, cpu, wanted):
    monkeypatch.setattr(openvino, "precisions", lambda: cpu)
    monkeypatch.setattr(race, "_seconds", lambda engine, to_beat: 1)
    assert open_engine(case("darknet") / "det.json").precision == wanted


@pytest.mark.parametrize(("int8_seconds", "winner"), [(0.7, "int8"), (1.03, "int8"), (1.3, "fp32")])
def test_the_race_decides_the_finders_precision(monkeypatch, int8_seconds, winner):
    def seconds(engine, to_beat):
        return int8_seconds if engine.precision == "int8" else 1

    monkeypatch.setattr(race, "_seconds", seconds)
    assert open_engine(backend="onnxruntime").precision == winner


def test_the_shipped_model_is_opened_only_when_it_is_needed(monkeypatch):
    opened = []

    def opening(**choice):
        opened.append(choice)
        return cases.finder_engine()

    monkeypatch.setattr("jnn_deploy.search.model.open_engine", opening)
    with Detector(threads=1) as detector:
        assert (detector.manifest.family, opened) == ("finder", [])
        assert detector.engine is detector.engine
    assert [choice["threads"] for choice in opened] == [1]
    with pytest.raises(JnnError, match="closed"):
        str(detector.engine)
    with pytest.raises(JnnError, match="threads must be"):
        Detector(threads=0)


def test_bf16_that_cannot_be_had_is_an_error(case, monkeypatch):
    monkeypatch.setattr(openvino, "precisions", lambda: ["fp32"])
    with pytest.raises(JnnError, match=r"no bf16 arithmetic.*--precision fp32"):
        open_engine(case("darknet") / "det.json", precision="bf16")


def test_a_missing_extra_is_named_and_auto_goes_without(case, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(JnnError, match=r"\[openvino\]"):
        open_engine(case("darknet") / "det.json", backend="openvino")
    engine = open_engine(case("darknet") / "det.json")
    assert (engine.backend.name, engine.precision) == ("onnxruntime", "fp32")


@pytest.mark.parametrize(
    ("file", "pins", "message"),
    [
        ("det.trt", {}, r"needs a GPU.*det\.onnx"),
        ("det.json", {"device": "cuda"}, "--device cpu"),
        ("det.json", {"device": "gpu"}, "no device 'gpu'"),
        ("det.json", {"backend": "tvm"}, "no backend"),
        ("det.json", {"threads": 0}, "threads"),
        ("det.json", {"precision": "int8"}, "--int8 --calib"),
        ("det.json", {"backend": "openvino", "device": "cuda"}, "does not run on cuda"),
        ("det.json", {"backend": "onnxruntime", "precision": "fp16"}, "no fp16 arithmetic"),
        ("det.onnx", {"backend": "tensorrt"}, r"give .*det\.json"),
        ("ckpt.pt", {"backend": "openvino"}, "jnn-export"),
        ("ckpt.pt", {"precision": "int8"}, "does not run int8"),
    ],
)
def test_what_cannot_be_had_names_the_way_out(case, file, pins, message):
    with pytest.raises(JnnError, match=message):
        open_engine(case("darknet") / file, **pins)


@pytest.mark.parametrize("winner", ["openvino", "Winograd"])
def test_the_fastest_wins_and_is_remembered(case, monkeypatch, caplog, winner):
    monkeypatch.setattr(race, "_seconds", lambda engine, to_beat: 1 if winner in str(engine) else 2)
    with caplog.at_level(logging.INFO, "jnn_deploy"):
        assert winner in str(open_engine(case("darknet") / "det.onnx", precision="fp32"))
    assert winner in caplog.text
    monkeypatch.delattr(race, "_seconds")
    assert winner in str(open_engine(case("darknet") / "det.onnx", precision="fp32"))


def test_one_slow_spell_does_not_decide_the_race(case, monkeypatch):
    spell = [1.9]

    def seconds(engine, to_beat):
        return (spell.pop() if spell else 1.0) if "openvino" in str(engine) else 1.4

    monkeypatch.setattr(race, "_seconds", seconds)
    assert "openvino" in str(open_engine(case("darknet") / "det.onnx", precision="fp32"))


def test_a_cache_that_cannot_be_written_only_costs_time(case, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    engine = open_engine(case("darknet") / "det.json", precision="fp32")
    assert "Winograd" not in str(engine)


def test_a_damaged_cache_is_filled_again(case, tmp_path, monkeypatch):
    from jnn_deploy.bundle import open_bundle

    monkeypatch.setattr(
        race, "_seconds", lambda engine, to_beat: 1 if "Winograd" in str(engine) else 2
    )
    path = case("darknet") / "det.json"
    for _ in range(2):
        for backend in ("onnxruntime", "openvino"):
            assert (
                open_engine(path, backend, precision="fp32").probe_error(open_bundle(path).probe())
                < 1e-3
            )
        for file in (each for each in (tmp_path / "cache").rglob("*") if each.is_file()):
            content = file.read_bytes()
            file.unlink()
            file.write_bytes(content[: len(content) // 2])


def test_the_wrong_kind_of_model(case):
    with pytest.raises(JnnError, match="is a recognizer, not a detector"):
        Detector(cases.manifest(case("koch")))
    with pytest.raises(JnnError, match="jnn-detect"):
        Recognizer(case("darknet") / "ckpt.pt")


def test_two_processes_fill_one_cache(case):
    from concurrent.futures import ThreadPoolExecutor

    code = (
        "import sys, jnn_deploy as j;"
        "d = j.Detector(sys.argv[1] + '/det.json', device='cpu', precision='fp32');"
        "print(len(d.detect(sys.argv[1] + '/target.png', d.encode(sys.argv[1] + '/query.png'))))"
    )
    out = case("darknet")
    with ThreadPoolExecutor() as pool:
        counts = [int(n) for n in pool.map(python, [code] * 2, [out] * 2)]
    with Detector(out / "ckpt.pt") as detector:
        assert (
            counts
            == [len(detector.detect(out / "target.png", detector.encode(out / "query.png")))] * 2
        )
