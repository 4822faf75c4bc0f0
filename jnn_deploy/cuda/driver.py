"""The device interface on NVIDIA's driver API."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from jnn_deploy.cuda.compiler import compile_kernels
from jnn_deploy.cuda.device import Dim3, NoGpuError
from jnn_deploy.errors import DeviceError, JnnError, install_hint

_DEVICE_MEMORY = 2  # CU_MEMORYTYPE_DEVICE


def _call(function: Any, *args: Any) -> Any:
    status, *values = function(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        full = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        fix = "use fewer frames or queries at a time" if full else "start the process again"
        raise DeviceError(f"CUDA failed with {status.name} in {function.__name__}", f"{fix}")
    return values[0] if values else None


def _release(context: Any, free: Any, handle: Any) -> None:
    """Failures are ignored: the host program may have destroyed its context, and all in it."""
    if driver.cuCtxPushCurrent(context)[0] != driver.CUresult.CUDA_SUCCESS:
        return
    # The garbage collector may run this in a thread that is capturing a graph.
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    _, mode = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    free(handle)
    driver.cuThreadExchangeStreamCaptureMode(mode)
    driver.cuCtxPopCurrent()


class _Owned:
    def __init__(self, context: Any, free: Any, handle: Any) -> None:
        self.handle = handle
        weakref.finalize(self, _release, context, free, handle).atexit = False


def _start_driver() -> None:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise NoGpuError("no NVIDIA GPU was found (no driver)") from error
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise NoGpuError(f"no NVIDIA GPU was found ({status.name})")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise JnnError(f"the NVIDIA driver did not start ({status.name})", "check nvidia-smi")
    # Newer bindings call functions that an older driver lacks, and fail in odd ways.
    found, needed = _call(driver.cuDriverGetVersion) // 1000, driver.CUDA_VERSION // 1000
    if found < needed:
        fix = install_hint("cu12") if found == 12 else "update the driver"
        raise JnnError(f"the driver is for CUDA {found} and the bindings for CUDA {needed}", fix)


class CudaDevice:
    def __init__(self, ordinal: int | None) -> None:
        _start_driver()
        count = _call(driver.cuDeviceGetCount)
        # A PyCUDA program's memory lives in a context of its own, so the current one comes first.
        self._context = _call(driver.cuCtxGetCurrent)
        current = int(_call(driver.cuCtxGetDevice)) if int(self._context) else None
        self.ordinal = (current or 0) if ordinal is None else ordinal
        if self.ordinal >= count:
            raise JnnError(f"there is no cuda:{self.ordinal} among this machine's {count} GPUs")
        device = _call(driver.cuDeviceGet, self.ordinal)
        if self.ordinal != current:
            self._context = _call(driver.cuDevicePrimaryCtxRetain, device)
        self.name = _call(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
        part = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{}".format
        major, minor = (getattr(driver.CUdevice_attribute, part(n)) for n in ("MAJOR", "MINOR"))
        major, minor = (_call(driver.cuDeviceGetAttribute, n, device) for n in (major, minor))
        self.capability = (major, minor)
        self._streams: list[_Owned] = []
        self._module: _Owned | None = None
        self._kernels: dict[str, Any] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def allocate(self, size: int) -> tuple[int, Any]:
        pointer = _call(driver.cuMemAlloc, size)
        return int(pointer), _Owned(self._context, driver.cuMemFree, pointer)

    def free_bytes(self) -> int:
        status, free, _ = driver.cuMemGetInfo()
        return int(free) if status == driver.CUresult.CUDA_SUCCESS else 0

    def ordinal_of(self, pointer: int) -> int | None:
        asked = driver.CUpointer_attribute
        status, kind = driver.cuPointerGetAttribute(asked.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer)
        if status != driver.CUresult.CUDA_SUCCESS or kind != _DEVICE_MEMORY:
            return None
        if _call(driver.cuPointerGetAttribute, asked.CU_POINTER_ATTRIBUTE_IS_MANAGED, pointer):
            return None
        owner = asked.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_call(driver.cuPointerGetAttribute, owner, pointer))

    def pinned(self, size: int) -> NDArray[np.uint8]:
        pointer = _call(driver.cuMemHostAlloc, size, 0)
        buffer: Any = (ctypes.c_uint8 * size).from_address(pointer)
        buffer.owner = _Owned(self._context, driver.cuMemFreeHost, pointer)
        return np.frombuffer(buffer, np.uint8)

    def stream(self) -> int:
        stream = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._streams.append(_Owned(self._context, driver.cuStreamDestroy, stream))
        return int(stream)

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        if size:
            _call(driver.cuMemcpyAsync, target, source, size, stream)

    def launch(
        self, stream: int, kernel: str, grid: Dim3, block: Dim3, args: Sequence[Any]
    ) -> None:
        values = [np.array(arg) for arg in args]
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        function = self._kernel(kernel)
        _call(driver.cuLaunchKernel, function, *grid, *block, 0, stream, pointers.ctypes.data, 0)

    def record(self, stream: int) -> Any:
        event = _call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        _call(driver.cuEventRecord, event, stream)
        return _Owned(self._context, driver.cuEventDestroy, event)

    def follow(self, stream: int, event: Any) -> None:
        _call(driver.cuStreamWaitEvent, stream, event.handle, 0)

    def wait(self, event: Any) -> None:
        _call(driver.cuEventSynchronize, event.handle)

    def capture(self, stream: int, work: Callable[[], None]) -> Callable[[], None]:
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, stream, mode)
        try:
            work()
        except BaseException:
            driver.cuStreamEndCapture(stream)
            raise
        graph = _Owned(
            self._context, driver.cuGraphDestroy, _call(driver.cuStreamEndCapture, stream)
        )
        built = _call(driver.cuGraphInstantiate, graph.handle, 0)
        ready = _Owned(self._context, driver.cuGraphExecDestroy, built)
        return lambda: _call(driver.cuGraphLaunch, ready.handle, stream)

    def _kernel(self, name: str) -> Any:
        if self._module is None:
            module = _call(driver.cuModuleLoadData, compile_kernels(self.capability))
            self._module = _Owned(self._context, driver.cuModuleUnload, module)
        if name not in self._kernels:
            self._kernels[name] = _call(
                driver.cuModuleGetFunction, self._module.handle, name.encode()
            )
        return self._kernels[name]
