"""No CPU back end is the fastest everywhere, so they are timed once and the winner remembered."""

import importlib.util
import itertools
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy._support import cache
from jnn_deploy._support.machine import cpu_features, cpu_name
from jnn_deploy.bundle import Bundle
from jnn_deploy.bundle.manifest import OWN_FAMILY, Manifest
from jnn_deploy.engines import BACKENDS, backend_class, probing
from jnn_deploy.engines.base import Form
from jnn_deploy.engines.contract import Engine
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.methods import hints_of

log = logging.getLogger("jnn_deploy")
_NEGLIGIBLE = 0.001  # seconds a run
_LIGHT_CACHE_BYTES = 1 << 20  # a detector with smaller caches is usually given several queries
_SEVERAL_QUERIES = 4
_GALLERY_SIZE = 20  # that a recognizer is timed with
_MIN_RUNS = 4
_MAX_RUNS = 20
_ENOUGH_SECONDS = 0.6  # of runs after the first
_TIE = 1.05  # times the best: the first such entrant wins, so that noise seldom decides
_HOPELESS = 1.25  # times the best so far: such an entrant gets no more runs


class Entrant(NamedTuple):
    backend: str
    precision: str
    form: Form


def fastest(bundle: Bundle, names: list[str], precision: str, threads: int) -> Engine:
    names = [name for name in names if BACKENDS[name].cpu]
    wanted = _precisions(bundle.manifest) if precision == "auto" else [precision]
    installed = [(name, _installation(BACKENDS[name].package)) for name in names]
    networks = [bundle.identity(each) for each in wanted]
    memo = cache.path_for(
        "choice", networks, wanted, threads, installed, cpu_name(), cpu_features()
    )

    def start(entrant: Entrant) -> Engine:
        kind = backend_class(entrant.backend, on_gpu=False)
        return CpuEngine(kind(bundle, entrant.precision, threads, **entrant.form))

    with suppress(OSError, ValueError, JnnError):  # nothing is remembered, or it no longer starts
        remembered = Entrant(*json.loads(cache.read(memo) or b""))
        for role in set(bundle.manifest.roles) - set(hints_of(bundle.manifest).lazy_roles):
            bundle.graph_file(role, remembered.precision)  # checks its hash
        return start(remembered)
    entrants = _entrants(bundle, names, wanted, start)
    if len(entrants) > 1:
        log.info("Timing %d ways to run this model here. This happens once.", len(entrants))
        entrants = [_winner(entrants, start)]
    cache.keep(memo, json.dumps(entrants[0]).encode())
    return start(entrants[0])


def _precisions(manifest: Manifest) -> list[str]:
    """What `auto` may take: those whose accuracy was checked, and the exported one."""
    faster = [precision for precision in manifest.faster if precision != "fp16"]
    exported = ["bf16", "fp32"] if manifest.precision == "fp16" else [manifest.precision]
    return list(dict.fromkeys([*faster, *exported]))


def _winner(entrants: list[Entrant], start: Callable[[Entrant], Engine]) -> Entrant:
    """Only one is loaded at a time, to spare memory.

    A shared machine can run at half speed for seconds, so those that came close are timed again,
    unless they lost to a precision that is usually the faster one anyway.
    """
    seconds = np.full(len(entrants), np.inf)
    seconds[0] = _seconds(start(entrants[0]), to_beat=np.inf)

    def attempt(n: int) -> None:
        with suppress(JnnError):  # the first has shown the bundle sound: this is a full cache
            seconds[n] = min(seconds[n], _seconds(start(entrants[n]), to_beat=seconds.min()))

    for n in range(1, len(entrants)):
        attempt(n)
    leader, *others = np.argsort(seconds)
    for n in others:
        came_close = seconds.min() + _NEGLIGIBLE < seconds[n] < 2 * seconds.min()
        if came_close and (n < leader or entrants[n].precision == entrants[leader].precision):
            attempt(n)
    return entrants[int(np.argmax(seconds <= _TIE * seconds.min()))]


def _entrants(
    bundle: Bundle, names: list[str], precisions: list[str], start: Callable[[Entrant], Engine]
) -> list[Entrant]:
    """All that can run, in the order of the precisions."""
    entrants = []
    reasons = []
    for precision, name in itertools.product(precisions, names):
        try:
            for form in backend_class(name, on_gpu=False).forms(bundle, precision):
                entrant = Entrant(name, precision, form)
                if bundle.manifest.family == OWN_FAMILY:
                    _prove(entrant, bundle, start)
                entrants.append(entrant)
        except JnnError as error:
            reasons.append(str(error))
    if entrants:
        return entrants
    way_out = "" if "fp32" in precisions else ". --precision fp32 runs anywhere"
    raise JnnError("; ".join(dict.fromkeys(reasons)) + way_out)


def _prove(entrant: Entrant, bundle: Bundle, start: Callable[[Entrant], Engine]) -> None:
    """A user's model may hold operators that a back end lacks, or computes in another way."""
    name, precision, _ = entrant
    try:
        probing.check_networks(start(entrant), bundle)
    except (probing.ProbeError, RuntimeError) as error:  # the second is the libraries' own
        cause = error.cause if isinstance(error, JnnError) else _last_line(error)
        log.info("%s is not used in %s, because %s", name, precision, cause)
        fix = "leave out --backend and --precision"
        raise JnnError(f"{name} fails on this model in {precision} ({cause})", fix) from error


def _last_line(error: RuntimeError) -> str:
    """OpenVINO starts with where in its source it failed, and ends with why."""
    return str(error).strip().rpartition("\n")[2].strip("- ")[:300]


def _installation(package: str) -> float | None:
    """Changes when the package is installed again, and is known without importing it."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).stat().st_mtime if spec and spec.origin else None


def _seconds(engine: Engine, to_beat: float) -> float:
    """The best of several runs on one frame, with a usual number of queries or a small gallery."""
    manifest = engine.manifest
    width, height = manifest.frame_input.typical_size
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    encoded = engine.encode(Image.fromarray(noise))
    frames = prepare(noise, manifest.frame_input)[None]
    if not engine.method.resizes:  # its time grows with the frame, so a small one would mislead
        frames = np.tile(frames, (1, 4, 4, 1))
    bound = engine.bind([[encoded] * _usual_queries(manifest)])
    times: list[float] = []
    while len(times) < _MIN_RUNS or (sum(times[1:]) < _ENOUGH_SECONDS and len(times) < _MAX_RUNS):
        start = time.perf_counter()
        engine.forward(frames, bound)
        times.append(time.perf_counter() - start)
        if len(times) > 1 and min(times) > _HOPELESS * to_beat:
            break
    return min(times)


def _usual_queries(manifest: Manifest) -> int:
    if manifest.task == "recognizer":
        return _GALLERY_SIZE
    return _SEVERAL_QUERIES if manifest.cache_bytes < _LIGHT_CACHE_BYTES else 1
