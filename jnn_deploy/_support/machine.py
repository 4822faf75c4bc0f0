"""The CPU that this process runs on."""

import math
import platform
from functools import cache
from pathlib import Path

import psutil


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


@cache
def cpu_features() -> tuple[str, ...]:
    """Those that decide which engine is the fastest. Empty where the system does not list them."""
    info = Path("/proc/cpuinfo")
    flags = set(info.read_text().split()) if info.exists() else set()
    telling = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16", "asimddp")
    return tuple(flag for flag in telling if flag in flags)


def default_threads() -> int:
    """One for each core that this process may use. On the smallest machines hyperthreads count."""
    process = psutil.Process()
    allowed = (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    )
    return min(allowed or 1, max(2, psutil.cpu_count(logical=False) or 1), cpu_quota() or 1024)


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that a container or a service may use, rounded up."""
    mount, quotas = root / "sys/fs/cgroup", []
    groups = [line.rpartition(":/")[2] for line in _words(root / "proc/self/cgroup")]
    for group in {p for name in ["", *groups] for p in (Path(name), *Path(name).parents)}:
        old = [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        words = _words(mount / group / "cpu.max") or [*_words(old[0]), *_words(old[1])]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def has_dot_products() -> bool:
    """Of bytes, summed in 32 bits."""
    return bool({"avx_vnni", "avx512_vnni", "asimddp"} & set(cpu_features()))
