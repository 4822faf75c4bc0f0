"""--ray, with a stand-in for Ray that runs each task here. tests/slow has a real cluster."""

import json
import pickle
from types import SimpleNamespace

import pytest

from jnn_deploy.cluster import workers
from jnn_deploy.imaging.images import to_pixels
from tests.support import clips
from tests.support.commands import ROOT, run, succeeds

MODEL = ROOT / "tests" / "formats" / "1" / "det.json"
BOX = ROOT / "examples" / "samples" / "box.png"
JOB = ["--engine", MODEL, "--backend=onnxruntime", "--query", BOX, "--conf=0.1", "--stride=2"]


class Stored:
    """An object reference. Its value is pickled, as it would be on its way to a worker."""

    def __init__(self, value):
        self.pickled = pickle.dumps(value)


@pytest.fixture(autouse=True)
def ray(tmp_path, monkeypatch):
    def remote(**resources):
        return lambda task: SimpleNamespace(remote=lambda *arguments: Stored(task(*arguments)))

    stand_in = SimpleNamespace(
        init=lambda address, **settings: None,
        shutdown=lambda: None,
        cluster_resources=dict,
        remote=remote,
        put=Stored,
        get=lambda stored: pickle.loads(stored.pickled),
        wait=lambda running, timeout: (running, []),
    )
    monkeypatch.setattr(workers, "import_ray", lambda: stand_in)
    monkeypatch.setattr(workers, "_open_jobs", {})
    monkeypatch.chdir(tmp_path)


def test_an_index_is_the_same_from_a_cluster_and_a_bad_file_stops_no_other(case, tmp_path):
    pytest.importorskip("faiss")
    kinds = ["--engine", case("kinds") / "det.json", "--backend=onnxruntime", "--precision=fp32"]
    sources = [clips.write("a.mp4", clips.moving(25)), BOX]
    (tmp_path / "bad.png").write_text("no picture")
    succeeds("index", "local", *sources, *kinds, "--threads=1")
    spread = run("index", "spread", "bad.png", *sources, *kinds, "--ray", "stand-in")
    assert (spread.exit_code, "bad.png is not an image" in spread.stderr) == (1, True)
    find = ["--text", "a ball", "--top", 9, *kinds]
    local = succeeds("detect", "--index", "local", *find).stdout
    assert "a.mp4" in local
    assert succeeds("detect", "--index", "spread", *find).stdout == local


def test_a_sweep_gives_a_local_runs_results_and_skips_what_is_done(tmp_path):
    clips.write("a.mp4", clips.moving(4))
    succeeds("detect", *JOB, "a.mp4", "--jsonl", "local.jsonl")
    sweep = [*JOB, "a.mp4", "--ray", "stand-in", "--jsonl", "swept"]

    assert "0 of 1 files" in succeeds("detect", *sweep).stderr
    (result,) = (tmp_path / "swept").glob("*.jsonl")
    assert result.read_text() == (tmp_path / "local.jsonl").read_text()
    assert len(result.read_text().splitlines()) == 2

    assert "1 of 1 files" in succeeds("detect", *sweep).stderr
    assert "--force" in run("detect", *sweep, "--max-det=1").stderr


def test_a_users_own_recognizer_travels_with_the_job(case, tmp_path):
    clips.write("a.mp4", [to_pixels(BOX)[:222].copy()])
    models = "--engine", case("kinds") / "det.json", "--identity", case("koch") / "rec.json"
    job = *models, "--backend=onnxruntime", "--query", BOX, "--match=instance", "--conf=1e-6"
    local = json.loads(succeeds("detect", *job, "a.mp4", "--threads=1", "--jsonl", "-").stdout)
    succeeds("detect", *job, "a.mp4", "--ray", "stand-in", "--jsonl", "swept")
    (result,) = (tmp_path / "swept").glob("*.jsonl")
    assert local["detections"]
    assert json.loads(result.read_text()) == local
