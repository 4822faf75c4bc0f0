"""Runs plans with TensorRT 10, TensorRT 11 or TensorRT-RTX."""

import shlex
from collections.abc import Mapping
from typing import Any

from jnn_deploy._support import cache
from jnn_deploy.bundle import SHIPPED, Bundle
from jnn_deploy.bundle.manifest import Plan
from jnn_deploy.cuda.device import Device, DeviceArray
from jnn_deploy.engines.base import GpuBackend, Launcher
from jnn_deploy.errors import DeviceError, JnnError
from jnn_deploy.optimize.tensorrt import RTX, RUNTIMES, TensorRt


class NoPlanError(JnnError):
    """TensorRT is here, and only a build is missing."""


class TensorRtBackend(GpuBackend):
    name = "tensorrt"

    def __init__(self, bundle: Bundle, precision: str, gpu: Device) -> None:
        self._trt, plans = _fitting_plans(bundle, precision, gpu)
        self.manifest, self.precision, self.version = bundle.manifest, precision, self._trt.version
        self.note = "TensorRT-RTX" if self._trt.runtime == RTX else ""
        self.gpu, self.stream = gpu, gpu.stream()
        self.max_batch, self.max_queries = plans["frame"].max_batch, plans["frame"].max_queries
        self._runtime = self._trt.api.Runtime(self._trt.logger)
        self._engines, self._configs, self._jit_files = {}, {}, dict[Any, Any]()
        for role, plan in plans.items():
            engine = self._runtime.deserialize_cuda_engine(bundle.file(plan.file).read_bytes())
            if engine is None:
                raise NoPlanError(
                    f"{self._trt.failure(f'TensorRT cannot load {plan.file} on {gpu.name}')}",
                    f"run {_build_command(bundle, precision)}",
                )
            self._engines[role] = engine
            self._configs[role] = self._config(role, engine, bundle.manifest.files[plan.file])
        self._workspace = DeviceArray.empty(gpu, (256,), "uint8")

    def launcher(self, role: str) -> Launcher:
        """Each has a context of its own: a captured graph forbids changes to its context."""
        context = self._engines[role].create_execution_context(self._configs[role])
        if context is None:
            raise DeviceError(self._trt.failure("TensorRT could not prepare the engine"))
        workspace: list[DeviceArray] = []

        def launch(arrays: Mapping[str, DeviceArray]) -> None:
            first = not workspace
            if first:
                workspace.append(self._prepare(context, role, arrays))
            if not context.execute_async_v3(self.stream):
                raise DeviceError(self._trt.failure("TensorRT failed on the GPU"))
            if first and self._trt.runtime == RTX:  # it has just compiled kernels for this shape
                self.captures &= context.is_stream_capturable(self.stream)
                path, kept = self._jit_files[role]
                cache.keep(path, bytes(kept.serialize()))

        return launch

    def _prepare(self, context: Any, role: str, arrays: Mapping[str, DeviceArray]) -> DeviceArray:
        """Gives its workspace: what these shapes need, and not the profile's largest.

        One stream runs all contexts in turn, so they share one until a larger is needed.
        """
        inputs = [tensor.name for tensor in self.manifest.graphs[role].inputs]
        accepted = all(context.set_input_shape(name, arrays[name].shape) for name in inputs)
        if not (
            accepted and all(context.set_tensor_address(n, x.pointer) for n, x in arrays.items())
        ):
            raise DeviceError(self._trt.failure("TensorRT refused the shapes"))
        needed = context.update_device_memory_size_for_shapes()
        if needed > self._workspace.nbytes:
            self._workspace = DeviceArray.empty(self.gpu, (needed,), "uint8")
        context.set_device_memory(self._workspace.pointer, self._workspace.nbytes)
        return self._workspace

    def _config(self, role: str, engine: Any, plan_hash: str) -> Any:
        """What a context is made from. TensorRT-RTX compiles kernels then, and can keep them."""
        api = self._trt.api
        shared_workspace = api.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._trt.runtime != RTX:
            return shared_workspace
        config = engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(shared_workspace)
        # Left lazy, a capture would freeze the slow kernels that stand in while it compiles.
        strategy = api.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = strategy
        path = cache.path_for("tensorrt-rtx", plan_hash, self.gpu.name)
        kept = config.create_runtime_cache()
        self._jit_files[role] = path, kept
        if content := cache.read(path):
            kept.deserialize(content)
        config.set_runtime_cache(kept)
        return config


def _fitting_plans(bundle: Bundle, precision: str, gpu: Device) -> tuple[TensorRt, dict[str, Plan]]:
    present = bundle.plans()
    trt = TensorRt.find(gpu, (*(p.runtime for p in present if p.runtime in RUNTIMES), *RUNTIMES))
    if precision == "bf16":
        raise JnnError("plans are FP32, FP16 or INT8", "for BF16 on a GPU, use --backend torch")
    plans = {plan.graph: plan for plan in present if trt.fits(plan) and plan.precision == precision}
    if plans.keys() == set(bundle.manifest.roles):
        return trt, plans
    problem = f"{bundle.path} has no TensorRT plan for each of its graphs"
    for plan in present:
        if plan not in plans.values():
            problem = (
                f"{plan.file} is {plan.precision} for {plan.gpu} with {plan.runtime} "
                f"{plan.version}, "
                f"not {precision} for {gpu.name} with {trt.runtime} {trt.version}"
            )
    raise NoPlanError(f"{problem}", f"run {_build_command(bundle, precision)}")


def _build_command(bundle: Bundle, precision: str) -> str:
    if bundle.path == SHIPPED:
        return "jnn-export --fp16 --trt, then use --engine det.json"
    flag = [] if precision in (bundle.manifest.precision, "int8") else [f"--{precision}"]
    return shlex.join(["jnn-export", str(bundle.path), *flag, "--trt"])
