"""From a path and what the user pinned, to an engine. What was asked for is never swapped."""

import importlib.metadata
import itertools
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from jnn_deploy._support import files
from jnn_deploy._support.files import PathLike
from jnn_deploy._support.machine import default_threads
from jnn_deploy.bundle import Bundle, is_bundle, manifest_path, model_path, open_bundle
from jnn_deploy.bundle.manifest import OWN_FAMILY
from jnn_deploy.cuda.device import open_gpu
from jnn_deploy.cuda.interface import Device, NoGpuError
from jnn_deploy.engines import BACKENDS, PRECISIONS, backend_class, probing, race
from jnn_deploy.engines.contract import Engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.errors import DeviceError, JnnError, first_line, require

if TYPE_CHECKING:
    from jnn_deploy.models.base import Model

log = logging.getLogger("jnn_deploy")
_MAX_THREADS = 1024
_COMMANDS = {
    "detector": "jnn-detect --engine or Detector",
    "recognizer": "jnn-match or Recognizer, or with jnn-detect --identity",
}


def open_engine(
    path: PathLike | None = None,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    task: str | None = None,
) -> Engine:
    """`task`, if given, is what the model must be: "detector" or "recognizer"."""
    _check_choices(backend, device, precision, threads)
    file = model_path(path)
    names = _backends_for(file, backend)
    bundle = open_bundle(file) if file is None or is_bundle(file) else None
    if bundle:
        _check_task(bundle.manifest.task, task, bundle.path)
        _check_variant(bundle, precision, names)
    torch_model = _torch_model(file, bundle, task) if names == ["torch"] else None
    gpu = _gpu(device, names, bundle)
    engine = None
    if gpu:
        pinned = device != "auto" or not _any_runs_on_cpu(names)
        gpu_names = names
        if backend == "auto" and not torch_model and _has_cuda_torch(file, bundle):
            gpu_names = [*names, "torch"]  # the last resort
        engine = _on_gpu(gpu_names, bundle, torch_model, precision, gpu, pinned)
    if engine is None:
        threads = threads or default_threads()
        if torch_model:
            engine = _torch_on_cpu(torch_model, bundle, precision, threads)
        else:
            assert bundle
            engine = race.fastest(bundle, names, precision, threads)
    log.info("Engine: %s", engine)
    return engine


def _torch_on_cpu(
    model: "Model | Bundle", bundle: Bundle | None, precision: str, threads: int
) -> Engine:
    precision = "fp32" if precision == "auto" else precision
    engine = CpuEngine(backend_class("torch", on_gpu=False)(model, precision, threads))
    if bundle and bundle.manifest.family == OWN_FAMILY:  # it may hold operators that torch lacks
        try:
            probing.check_networks(engine, bundle)
        except (probing.ProbeError, RuntimeError) as error:
            raise JnnError(
                f"torch fails on this model in {precision} ({first_line(error)})",
                "use another --backend or --precision",
            ) from error
    return engine


def _any_runs_on_cpu(names: list[str]) -> bool:
    return any(BACKENDS[name].cpu for name in names)


def _check_choices(backend: str, device: str, precision: str, threads: int | None) -> None:
    for what, value, known in (
        ("backend", backend, BACKENDS),
        ("precision", precision, PRECISIONS),
    ):
        if value != "auto" and value not in known:
            raise JnnError(f"there is no {what} {value!r}", f"choose from auto, {', '.join(known)}")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
        raise JnnError(f"there is no device {device!r}", "choose from auto, cpu, cuda, cuda:N")
    check_threads(threads)


def check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and 0 < threads <= _MAX_THREADS):
        raise JnnError(f"threads must be a whole number from 1 to {_MAX_THREADS}, not {threads!r}")


def _backends_for(file: Path | None, backend: str) -> list[str]:
    """The back ends to choose among, by the kind of file that was given."""
    suffix = file.suffix.lower() if file else ".json"
    for_bundles = [name for name in BACKENDS if name != "torch"]
    by_suffix = {
        ".json": for_bundles,
        ".onnx": [name for name in for_bundles if name != "tensorrt"],
        ".trt": ["tensorrt"],
    }
    fitting = by_suffix.get(suffix, ["torch"])  # anything else is a checkpoint
    if backend == "auto":
        return fitting
    if backend in fitting or suffix == ".json" or (suffix == ".onnx" and backend == "torch"):
        return [backend]
    assert file
    fix = f"give {manifest_path(file)}" if is_bundle(file) else f"run jnn-export {file} first"
    raise JnnError(f"{backend} cannot run {file}", fix)


def _check_task(actual: str, wanted: str | None, path: Path) -> None:
    if wanted and actual != wanted:
        raise JnnError(f"{path} is a {actual}, not a {wanted}", f"use it with {_COMMANDS[actual]}")


def _check_variant(bundle: Bundle, precision: str, names: list[str]) -> None:
    missing = precision in ("fp16", "int8") and f"frame.{precision}" not in bundle.manifest.graphs
    if missing and names != ["torch"]:
        flags = "--fp16" if precision == "fp16" else "--int8 --calib FRAMES"
        raise JnnError(
            f"{bundle.path} has no {precision} graph", f"make one with jnn-export {flags}"
        )


def _torch_model(file: Path | None, bundle: Bundle | None, task: str | None) -> "Model | Bundle":
    """What the torch back end runs."""
    if bundle and bundle.manifest.traced:
        require("torch", "export", "The torch back end")
        return bundle
    checkpoint = bundle.checkpoint() if bundle else files.existing_file(file or "", "a model")
    if checkpoint is None:
        raise JnnError(
            "the bundle's checkpoint was moved or changed", "give its path as the engine"
        )
    for module in ("torch", "safetensors"):
        require(module, "export", f"Running {checkpoint} as a PyTorch checkpoint")
    from jnn_deploy.models.checkpoint import load_model

    loaded = load_model(checkpoint, **(bundle.manifest.settings if bundle else {}))
    _check_task(loaded.model.task, task, checkpoint)
    if "default" in loaded.sources.values():
        log.info("%s", loaded.summary(flags="jnn-export "))
    return loaded.model


def _gpu(device: str, names: list[str], bundle: Bundle | None) -> Device | None:
    """The GPU to try, or None for the CPU."""
    needed = not _any_runs_on_cpu(names)
    able = any(BACKENDS[name].gpu for name in names)
    if (device == "cpu" and needed) or (device.startswith("cuda") and not able):
        raise JnnError(f"{names[0]} does not run on {device}", "leave out --device or --backend")
    if device == "cpu" or not able:
        return None
    _, _, ordinal = device.partition(":")
    try:
        return open_gpu(int(ordinal) if ordinal else None)
    except JnnError as error:
        if needed and bundle:
            onnx = bundle.path.with_name(bundle.manifest.graphs["frame"].file)
            raise JnnError(
                f"TensorRT needs a GPU, and {error}. On a CPU, use --engine {onnx}"
            ) from error
        if device != "auto":
            raise JnnError(f"{error}. For the CPU, use --device cpu") from error
        if not isinstance(error, NoGpuError):
            log.warning("The GPU is not used, because %s", error)
        return None


def _has_cuda_torch(file: Path | None, bundle: Bundle | None) -> bool:
    """And something for it to run. This does not import torch, which takes seconds."""
    if not bundle or (file and file.suffix.lower() != ".json"):
        return False
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return False
    if version.endswith("+cpu"):
        return False
    return bundle.manifest.traced or bundle.checkpoint() is not None


def _gpu_precisions(bundle: Bundle | None, precision: str) -> list[str]:
    """To try in turn."""
    if precision != "auto":
        return [precision]
    if not bundle:
        return ["fp32"]
    manifest = bundle.manifest
    if manifest.precision == "int8":
        return ["int8"]
    wants_half = "fp16" in (manifest.precision, *manifest.faster)
    return ["fp16", "fp32"] if wants_half and "frame.fp16" in manifest.graphs else ["fp32"]


def _on_gpu(
    names: list[str],
    bundle: Bundle | None,
    torch_model: "Model | Bundle | None",
    precision: str,
    gpu: Device,
    pinned: bool,
) -> Engine | None:
    """The first that starts and passes its probe. With none, an error if the GPU is `pinned`."""
    from jnn_deploy.engines.gpu import CudaEngine

    def start(name: str, chosen: str) -> Engine:
        source: Model | Bundle | None = bundle
        if name == "torch":
            source = torch_model or _torch_model(None, bundle, None)
        with gpu.active():
            engine = CudaEngine(backend_class(name, on_gpu=True)(source, chosen, gpu))
        if bundle:
            probing.check(engine, bundle)
        return engine

    reasons: list[str] = []
    faults: set[type[Exception]] = set()  # not the errors, which would keep their engines' memory
    able = [name for name in names if BACKENDS[name].gpu]
    for name, chosen in itertools.product(able, _gpu_precisions(bundle, precision)):
        try:
            engine = start(name, chosen)
        except (JnnError, RuntimeError) as error:  # the second is the libraries' own
            if isinstance(error, (probing.ProbeError, DeviceError, RuntimeError)):
                faults.add(type(error))
                cause = error.cause if isinstance(error, JnnError) else first_line(error)
                reasons.append(f"{name} failed in {chosen} ({cause})")
            else:  # no fault: it is not installed, or lacks that precision
                reasons.append(str(error))
            continue
        if reasons:
            level = logging.WARNING if faults else logging.INFO
            log.log(level, "Using %s in %s, because %s", name, chosen, _joined(reasons))
        return engine
    if probing.ProbeError in faults and (pinned or precision != "auto"):
        raise JnnError(_joined(reasons), "use another --backend or --precision")
    if pinned:
        error_class = DeviceError if DeviceError in faults else JnnError
        raise error_class(_joined(reasons))
    log.warning("%s is not used, because %s", gpu.name, _joined(reasons))
    return None


def _joined(reasons: list[str]) -> str:
    return "; and ".join(dict.fromkeys(reasons))
