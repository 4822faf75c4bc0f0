"""Every check of the GPU path, in named steps of under 8 minutes, the most valuable first.

It runs from a bare checkout with no network, and adds each step's outcome to OUT/gpu.json and its
output to OUT/gpu.log. Only the standard library is imported here.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEPS = ("parity", "own", "clip", "benchmark", "tests", "sanitizer")
# A machine for torch may lack these.
PACKAGES = ("av", "msgspec", "numba", "onnxscript", "platformdirs", "tokenizers")
STEP_SECONDS = 470
OPTIONAL = ("tensorrt", "pycuda", "cupy", "PyNvVideoCodec")


def commands(step: str, folder: Path, rehearse: bool) -> list[list[str]]:
    python = [sys.executable, "-m"]
    check = [*python, "benchmarks.gpu_checks", step, str(folder)]
    if rehearse:
        check.append("--rehearse")
    absent = [name for name in OPTIONAL if not importlib.util.find_spec(name)]
    if not importlib.util.find_spec("onnxruntime_gpu") and not _has_ort_cuda():
        absent.append("onnxruntime")
    on_gpu = (
        ["-k", "host"]
        if rehearse
        else ["-m", "gpu", "--require-gpu", f"--absent={','.join(absent)}"]
    )
    tests = [*python, "pytest", "-q", *on_gpu]
    kernels = ["tests/cuda/test_kernels.py", "tests/finder/test_parts.py"]
    kernels += ["tests/finder/test_arithmetic.py", "tests/gpu/test_following.py"]
    engines = [] if rehearse else ["tests/engines", "tests/kinds", "tests/gpu", "tests/own"]
    if step == "tests":
        return [[*tests, *kernels, *engines]]
    if step != "sanitizer":
        return [check]
    flags = ["--report-api-errors=no", "--launch-timeout=0", "--error-exitcode=1"]
    tools = () if rehearse else ("memcheck", "racecheck", "synccheck")
    return [["compute-sanitizer", f"--tool={tool}", *flags, *tests, *kernels] for tool in tools]


def _has_ort_cuda() -> bool:
    spec = importlib.util.find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.rglob("*providers_cuda*")))


def run_step(step: str, out: Path, variables: dict[str, str], rehearse: bool) -> dict[str, object]:
    began = time.monotonic()
    codes = []
    with tempfile.TemporaryDirectory() as folder, (out / "gpu.log").open("a") as log:
        for command in commands(step, Path(folder), rehearse):
            print(f"== {step}: {' '.join(command)}", file=log, flush=True)
            left = max(1.0, STEP_SECONDS - (time.monotonic() - began))
            try:
                done = subprocess.run(
                    command, cwd=ROOT, env=variables, stdout=log, stderr=log, timeout=left
                )
                codes.append(done.returncode)
            except (subprocess.TimeoutExpired, OSError) as error:
                print(error, file=log)
                codes.append(-1)
        figures = Path(folder, "gpu.json")
        return {
            "passed": not any(codes) if codes else "not run",
            "rehearsed on the host, not measured": rehearse,
            "seconds": round(time.monotonic() - began),
            "figures": json.loads(figures.read_text()) if figures.exists() else {},
        }


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(STEPS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "out" / "gpu")
    parser.add_argument("--wheels", type=Path, default=ROOT / "out" / "wheels")
    parser.add_argument("--fetch", metavar="PYTHON", help="only fill --wheels, for such as 3.12")
    parser.add_argument("--rehearse", action="store_true", help="on the tests' stand-in for a GPU")
    given = parser.parse_args()
    pip = [sys.executable, "-m", "pip", "--quiet"]
    unknown = set(given.steps) - set(STEPS)
    if unknown:
        parser.error(f"there is no step {unknown.pop()}")
    if given.fetch:
        target = [
            f"--python-version={given.fetch}",
            "--only-binary=:all:",
            f"--dest={given.wheels}",
        ]
        return subprocess.call([*pip, "download", *target, *PACKAGES])
    given.out.mkdir(parents=True, exist_ok=True)
    record = given.out / "gpu.json"
    site = Path(tempfile.mkdtemp())
    results = json.loads(record.read_text()) if record.exists() else {}
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (ROOT, site)))}
    try:
        missing = [name for name in PACKAGES if not importlib.util.find_spec(name)]
        offline = ["--no-index", f"--find-links={given.wheels}", f"--target={site}"]
        if missing and subprocess.call([*pip, "install", *offline, *missing]):
            parser.error(
                f"{', '.join(missing)} are missing: run scripts/gpu --fetch, with a network"
            )
        for step in given.steps or STEPS:
            results[step] = run_step(step, given.out.resolve(), variables, given.rehearse)
            record.write_text(json.dumps(results, indent=1) + "\n")
            print(f"{step}: passed: {results[step]['passed']}, in {results[step]['seconds']} s")
    finally:
        shutil.rmtree(site)
    return int(any(results[step]["passed"] is False for step in given.steps or STEPS))


if __name__ == "__main__":
    sys.exit(main())
