"""A real Ray cluster on loopback, with its dashboard and usage reports off."""

import os
import subprocess
import tempfile

import psutil
import pytest

from tests.support import clips
from tests.support.commands import script, succeeds
from tests.support.marks import Scene, mark

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # one node, on loopback only
    ray = pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        context = ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        try:
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()


def busy_workers():
    def is_busy(process):
        try:
            return "ray::_work" in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_busy, psutil.Process(os.getpid()).children(recursive=True)))


def test_a_killed_worker_changes_nothing_and_a_rerun_skips_what_is_done(cluster, case, tmp_path):
    archive = tmp_path / "archive"
    archive.mkdir()
    for n in range(4):
        clips.write(archive / f"{n}.mp4", clips.moving(60 + n))
    out = case("darknet")
    job = [
        "--engine",
        out / "det.json",
        "--query",
        out / "query.png",
        "--precision",
        "fp32",
        "--threads",
        "1",
        "--conf",
        "0.7",
        archive,
    ]
    succeeds("detect", *job, "--jsonl", tmp_path / "alone" / "{source}.jsonl")
    sweep = [*script("detect"), *job, "--ray", cluster, "--jsonl", tmp_path / "swept"]

    def results(name):
        return {path.name: path.read_text() for path in (tmp_path / name).glob("[!.]*")}

    (archive / "broken.mp4").write_text("no video")
    with subprocess.Popen(sweep, stderr=subprocess.PIPE, text=True) as process:
        clips.until(busy_workers, 120)[0].kill()
        errors = process.communicate(timeout=240)[1]
    assert errors.splitlines()[-1].startswith("Error: 1 of 5 sources failed"), errors
    assert results("swept") == results("alone")

    (archive / "broken.mp4").unlink()
    (tmp_path / "swept" / "2.jsonl").unlink()
    done = subprocess.run(sweep, capture_output=True, text=True, timeout=240, check=True)
    assert "3 of 4 files are done already" in done.stderr
    assert results("swept") == results("alone")
    other = subprocess.run([*sweep, "--stride", "2"], capture_output=True, text=True, timeout=240)
    assert "--force" in other.stderr


def test_the_finder_follows_alike_on_a_cluster(cluster, tmp_path):
    scene = Scene((420, 160))
    scene.put("52", (200, 60), 44)
    clip = clips.write(tmp_path / "pan.mp4", [scene.pixels[:, 3 * n :][:, :256] for n in range(30)])
    query = tmp_path / "52.png"
    mark("52").save(query)
    job = ["--query", query, "--threads", "1", "--track", clip]
    succeeds("detect", *job, "--jsonl", tmp_path / "alone.jsonl")
    subprocess.run(
        [*script("detect"), *job, "--ray", cluster, "--jsonl", tmp_path / "swept"], check=True
    )
    alone = (tmp_path / "alone.jsonl").read_text()
    assert alone.count('"track": 1') == 30
    assert (tmp_path / "swept" / "pan.jsonl").read_text() == alone


def test_the_kinds_model_finds_alike_on_a_cluster(cluster, case, tmp_path):
    scene = Scene((192, 128))
    scene.put("52", (90, 60), 60)
    clip = clips.write(tmp_path / "still.mp4", [scene.pixels] * 5)
    job = ["--engine", case("kinds") / "det.json", "--text", "a ball", "--conf", "0.001", clip]
    job += ["--threads", "1", "--backend", "onnxruntime", "--precision", "fp32"]
    succeeds("detect", *job, "--jsonl", tmp_path / "alone.jsonl")
    subprocess.run(
        [*script("detect"), *job, "--ray", cluster, "--jsonl", tmp_path / "swept"], check=True
    )
    alone = (tmp_path / "alone.jsonl").read_text()
    assert '"query": "a ball"' in alone
    assert (tmp_path / "swept" / "still.jsonl").read_text() == alone


def test_an_index_is_the_same_from_a_cluster(cluster, case, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for seed in range(6):
        Scene((192, 128), seed).picture.save(photos / f"{seed}.png")
    clips.write(photos / "clip.mp4", clips.moving(25))
    kinds = ["--engine", case("kinds") / "det.json", "--threads", "1"]
    kinds += ["--backend", "onnxruntime", "--precision", "fp32"]
    succeeds("index", tmp_path / "alone", photos, *kinds)
    spread = [*script("index"), tmp_path / "spread", photos, *kinds, "--ray", cluster]
    subprocess.run(spread, check=True)
    find = ["--text", "a ball", "--top", 20, "--jsonl", "-", *kinds]
    alone = succeeds("detect", "--index", tmp_path / "alone", *find).stdout
    assert len(alone.splitlines()) > 6
    assert succeeds("detect", "--index", tmp_path / "spread", *find).stdout == alone
