"""Compiles cpp_ext/ with NVRTC at first use, and keeps the result."""

from importlib import resources

from jnn_deploy._support import files
from jnn_deploy.errors import JnnError, first_line, install_hint

SOURCES = ("resize.cu", "boxes.cu")


def kernel_source() -> str:
    folder = resources.files("jnn_deploy._kernels")
    return "\n".join(folder.joinpath(name).read_text(encoding="utf-8") for name in SOURCES)


def compile_kernels(capability: tuple[int, int]) -> bytes:
    """A cubin for that architecture. It needs no GPU."""
    source, architecture = kernel_source(), "sm_{}{}".format(*capability)
    path = files.cache_path("kernels", source, architecture)
    if path.exists():
        return path.read_bytes()
    try:
        from cuda.core import Program, ProgramOptions

        # A fused multiply-add rounds differently from the host, and could flip an NMS decision.
        options = ProgramOptions(arch=architecture, std="c++17", fma=False)
        cubin = bytes(Program(source, code_type="c++", options=options).compile("cubin").code)
    except Exception as error:  # its errors share no public base class
        raise JnnError(
            f"could not compile the CUDA kernels for {architecture} ({first_line(error)})",
            f"{install_hint('cu13')}, or with [cu12] for an older driver",
        ) from error
    files.keep_in_cache(path, cubin)
    return cubin
