"""The steps of jnn-export in order: FP32 graphs, the parity check, variants and plans."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from jnn_deploy import bundle as bundles
from jnn_deploy._support.files import check_folder
from jnn_deploy._support.machine import default_threads
from jnn_deploy._support.progress import Say
from jnn_deploy.bundle import Bundle
from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.bundle.named import MODELS, name_of
from jnn_deploy.cuda.device import find_gpu
from jnn_deploy.engines.contract import Engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.errors import JnnError
from jnn_deploy.export import samples, variants
from jnn_deploy.export.checking import check_parity, int8_cost
from jnn_deploy.export.fetching import fetched
from jnn_deploy.export.fp32_graphs import draft_of
from jnn_deploy.export.plans import add_plans
from jnn_deploy.export.request import Export, OwnModel, Source
from jnn_deploy.methods import with_hints
from jnn_deploy.optimize.tensorrt import TensorRt

__all__ = ["Export", "OwnModel", "Source", "export"]

_COSTED_PAIRS = 8  # calibration pairs on which the cost of INT8 is measured


def export(source: Source, job: Export, say: Say = lambda line: None) -> Bundle:
    """From a user's model, a checkpoint, another bundle, or (given none) the shipped detector."""
    if job.name is not None and not _is_plain_name(job.name):
        raise JnnError(f"--name {job.name!r} is no plain file name", "give the folder with --out")
    if isinstance(source, OwnModel):
        return _export(source, job, say)
    if source is None and job.settings:
        source = bundles.SHIPPED_WEIGHTS
    name = name_of(source)
    hub = MODELS[name].hub if name else None
    if name and hub:
        for needed in MODELS[name].needs:
            if job.out is None and not MODELS[needed].manifest().exists():
                say(f"A search by {MODELS[name].match} needs {needed} too, so that comes first.")
                export(MODELS[needed].manifest(), Export(trt=job.trt), say)
        return _export_named(name, hub, job, say)
    return _export(source, job, say)


def _export(source: Source, job: Export, say: Say) -> Bundle:
    builder = _builder(job, say)
    calibration = []
    if job.precision == "int8" and job.calibration:
        calibration = samples.calibration_pairs(job.calibration, job.calibration_queries)
    draft = draft_of(source, job, say)
    with bundles.staging(draft.path) as folder:
        staged = draft.write(folder / draft.path.name)
        staged.manifest = with_hints(staged.manifest)
        reference = CpuEngine(OnnxRuntime(staged, "fp32", default_threads()))
        check_parity(staged, reference, say)
        variants.check_calibration(staged.manifest, job)
        for precision in variants.precisions_to_add(staged.manifest, job, bool(find_gpu())):
            pairs = calibration if precision == "int8" else samples.extreme_pairs()
            _add_variant(staged, reference, precision, pairs, say)
        staged.manifest = _with_default_precision(staged.manifest, job, builder)
        if builder:
            try:
                add_plans(staged, reference, builder, job, say)
            except JnnError as error:
                if job.trt:
                    raise
                say(f"Warning: the bundle has no new TensorRT engine, because {error}")
        return bundles.publish(folder, draft.path, staged.manifest)


def _export_named(name: str, hub: str, job: Export, say: Say) -> Bundle:
    """Into the cache, unless it is asked for elsewhere. Two at once take turns."""
    from filelock import FileLock

    cached = MODELS[name].manifest()
    job = dataclasses.replace(job, out=job.out or cached.parent, name=job.name or cached.stem)
    assert job.out
    check_folder(job.out)
    job.out.mkdir(parents=True, exist_ok=True)
    path = job.out / f"{job.name}.json"
    with FileLock(job.out / f".{job.name}.lock"):
        if path != cached or not path.exists() or job.force or job.settings:
            bundles.check_destination(path, job.force)
            return export(fetched(hub), job, say)
        if job.precision or job.trt:
            return _export(path, job, say)
        say(f"{name} is in the cache already. --force makes it again.")
        return bundles.open_bundle(path)


def _add_variant(
    staged: Bundle, reference: Engine, precision: str, pairs: list[samples.Pair], say: Say
) -> None:
    """Write it, and tell how far it is from FP32."""
    variants.write_variant(staged, reference, precision, pairs, say)
    engine = CpuEngine(OnnxRuntime(staged, precision, default_threads()))
    check_parity(staged, engine, say, encoder=reference)
    if precision == "int8" and pairs:
        say(int8_cost(reference, engine, pairs[:_COSTED_PAIRS]))


def _with_default_precision(manifest: Manifest, job: Export, builder: TensorRt | None) -> Manifest:
    if job.precision == "fp32":  # then `auto` must not take a faster one either
        return replace(manifest, precision="fp32", faster=())
    if job.precision:
        return replace(manifest, precision=job.precision)
    if "fp16" in manifest.faster and builder and builder.gpu:
        return replace(manifest, precision="fp16")
    return manifest


def _is_plain_name(name: str) -> bool:
    if not name or name != Path(name).name or name.startswith(".") or set(name) & set("\\:"):
        return False
    # A last part of letters could be taken for a graph's role or a variant.
    return not re.fullmatch(r"\.([a-z]{4,}|fp16|int8)", Path(name).suffix)


def _builder(job: Export, say: Say) -> TensorRt | None:
    if job.trt is False:
        return None
    try:
        return TensorRt.find(find_gpu())
    except JnnError as error:
        if job.trt:
            raise
        say(f"No TensorRT engine will be built. {error}, then run jnn-export on the .json.")
        return None
