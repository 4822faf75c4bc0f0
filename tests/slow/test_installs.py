"""Each install in a new environment, run from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.imaging.images import to_pixels
from tests.support import clips
from tests.support.commands import ROOT

pytestmark = pytest.mark.slow
SAMPLES = ROOT / "examples" / "samples"
# Where box.png is in scene.png, by OpenCV's SIFT and a homography, and so not by the finder.
REFERENCE_BOX = (90, 161, 285, 299)
EXTRAS = {
    "openvino": "jnn_deploy._support.telemetry.import_openvino()",
    "opencv": "assert importlib.util.find_spec('cv2')",
    "serve": "from jnn_deploy.serve import app, guard, service, store; "
    "from jnn_deploy.options.search import Search; "
    "given = jnn_deploy.Detector(), store.Store(None), Search(), guard.Limits(); "
    "app.make_app(service.Service(*given))",
    "index": "import faiss; jnn_deploy.Index",
    "pdf": "import jnn_deploy.outputs.pdf_page, pypdfium2",
    "events": "import jnn_deploy.events.mqtt, httpx",
    "heic": "import pillow_heif",
    "plot": "import matplotlib",
    "track": "import supervision",
    "ray": "jnn_deploy._support.telemetry.import_ray()",
    "cu12": "import jnn_deploy.cuda.compiler as c; assert c.compile_kernels((8, 7))",
    "cu13": "import jnn_deploy.cuda.compiler as c; assert c.compile_kernels((9, 0))",
    "tensorrt-rtx": "import jnn_deploy.optimize.tensorrt as t; t.TensorRt.find(None)",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes the sdist, and the wheel from that."""
    out = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "-o", out, ROOT], check=True, capture_output=True
    )
    return next(out.glob("*.whl"))


class Environment:
    def __init__(self, folder, *packages, python=sys.executable):
        self.folder = folder
        subprocess.run([python, "-m", "venv", folder / "env"], check=True)
        self.run("pip", "install", "--quiet", "--no-compile", *packages)

    def run(self, program, *args, fails=False):
        variables = {**os.environ, "JNN_CACHE_DIR": str(self.folder / "cache"), "PYTHONPATH": ""}
        line = [self.folder / "env" / "bin" / program, *map(str, args)]
        done = subprocess.run(line, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr if fails else done.stdout

    def does_the_main_job(self):
        clips.write(
            self.folder / "in.mp4", [to_pixels(SAMPLES / "scene.png").copy()] * 3, audio=True
        )
        self.run("jnn-export", "--fp16")
        outputs = ["--save", "out.mp4", "--jsonl", "out.jsonl", "--summary", "summary"]
        self.run(
            "jnn-detect", "--engine", "det.json", "--query", SAMPLES / "box.png", "in.mp4", *outputs
        )
        lines = (self.folder / "out.jsonl").read_text().splitlines()
        assert [len(json.loads(line)["detections"]) for line in lines] == [1, 1, 1]
        assert len(clips.read(self.folder / "out.mp4")) == 3
        self.run("jnn-report", "out.jsonl", "--out", "report")
        assert "countTotals" in (self.folder / "report" / "index.html").read_text()
        assert "frames a second" in self.run("jnn-bench", "--engine", "det.onnx", "--runs", 2)
        code = (
            "from importlib.resources import files; print(*files('jnn_deploy._kernels').iterdir())"
        )
        assert "boxes.cu" in self.run("python", "-c", code)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_the_base_install_beside_opencv_names_each_missing_extra(folder, wheel):
    env = Environment(folder, "opencv-python")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("env/**/cv2/**/*")}
    env.run("pip", "install", "--quiet", wheel)
    assert before == {path: path.stat().st_mtime_ns for path in folder.glob("env/**/cv2/**/*")}
    env.does_the_main_job()
    detect = ["jnn-detect", "--query", SAMPLES / "box.png", "in.mp4"]
    env.run(*detect, "--track", "--engine", ROOT / "tests" / "formats" / "1" / "det.json")
    for extra, line in {
        "export": ["jnn-export", ROOT / "tests" / "formats" / "1" / "det.pt", "--out", "other"],
        "train": ["jnn-train", "--out", "run"],
        "tensorrt": ["jnn-export", "det.json", "--trt"],
        "openvino": [*detect, "--backend", "openvino"],
        "cu13": [*detect, "--device", "cuda"],
        "serve": ["jnn-serve"],
        "ray": [*detect, "--ray", "local", "--jsonl", "swept"],
        "plot": ["jnn-bench", "--plot", "a.png"],
    }.items():
        assert f"[{extra}]" in env.run(*line, fails=True).splitlines()[-1]


def test_from_git_with_the_training_extra(folder):
    address = ROOT.as_uri().replace("://", "://localhost")  # older pips want a host
    env = Environment(folder, "torch==2.13.0", f"jnn-deploy[train] @ git+{address}")
    env.does_the_main_job()
    assert "a.onnx" in env.run(
        "jnn-export", ROOT / "tests" / "formats" / "1" / "det.pt", "--name", "a"
    )


def test_python_3_10_with_the_lowest_versions(folder, wheel):
    python = os.environ.get("JNN_PYTHON310") or pytest.skip("set JNN_PYTHON310 to that interpreter")
    base = (ROOT / "pyproject.toml").read_text().partition("optional-dependencies")[0]
    floors = re.findall(r'^    "([\w-]+)>=([\d.]+)[^;"]*(;[^"]*)?"', base, re.M)
    assert len(floors) > 10
    Environment(
        folder, wheel, *(f"{n}=={v}{m}" for n, v, m in floors), python=python
    ).does_the_main_job()


@pytest.mark.parametrize("extra", EXTRAS)
def test_each_extra(folder, wheel, extra):
    env = Environment(folder, f"{wheel}[{extra}]")
    env.run(
        "python", "-c", f"import importlib.util, jnn_deploy._support.telemetry; {EXTRAS[extra]}"
    )
    found = env.run("jnn-detect", "--query", SAMPLES / "box.png", SAMPLES / "scene.png")
    boxes = np.array(re.findall(r"box [01]\.\d\d at (\d+) (\d+) (\d+) (\d+)", found), float)
    assert len(boxes) == 1, found
    assert overlap(boxes, np.array([REFERENCE_BOX], float)).item() > 0.8, found


@pytest.mark.parametrize("extra", ["cu12", "cu13"])
def test_the_lowest_cuda_packages_work_together(folder, wheel, extra):
    line = re.search(rf"^{extra} = .*", (ROOT / "pyproject.toml").read_text(), re.M)[0]
    floors = [f"{name}=={v}" for name, v in re.findall(r'"(cuda-\w+)>=([\d.]+)', line)]
    assert len(floors) == 2
    code = f"from cuda.core.utils import StridedMemoryView; {EXTRAS[extra]}"
    Environment(folder, f"{wheel}[{extra}]", *floors).run("python", "-c", code)
