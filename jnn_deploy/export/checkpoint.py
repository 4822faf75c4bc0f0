"""A checkpoint to the FP32 files of a bundle."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from msgspec.structs import replace

from jnn_deploy._support.files import sha256
from jnn_deploy._support.progress import Say
from jnn_deploy.bundle import Bundle
from jnn_deploy.bundle.manifest import Origin
from jnn_deploy.bundle.probe import Probe, probe_pictures
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.torch import Torch
from jnn_deploy.errors import JnnError
from jnn_deploy.export import parts
from jnn_deploy.export.onnx_graphs import to_onnx
from jnn_deploy.export.tracing import trace
from jnn_deploy.imaging.preprocess import prepare_all
from jnn_deploy.methods import hints_of
from jnn_deploy.models.base import Model
from jnn_deploy.models.graphs import describe_graphs
from jnn_deploy.optimize import graph
from jnn_deploy.split.freezing import flatten, freeze


def write_graphs(model: Model, checkpoint: Path, staged: Path, home: Path, say: Say) -> Bundle:
    """Write them beside the manifest path `staged`. `home` is the folder they are bound for."""
    probe = _probe(model, checkpoint)
    if model.traced:
        bundle = _write_traced(model, probe, staged, say)
    else:
        bundle = _write_stages(model, probe, staged)
    bundle.manifest = replace(bundle.manifest, checkpoint=Origin.of(checkpoint, home))
    return bundle


class _OnePair(torch.nn.Module):
    """A model as it was trained, with the outputs that its method reads."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, frame: torch.Tensor, query: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.model.pair_outputs(frame, query)


def whole_graph(model: Model) -> ir.Model:
    """Unsplit, for one uint8 frame and query."""
    pictures = [
        torch.zeros((1, *spec.sizes[0][::-1], spec.channels), dtype=torch.uint8)
        for spec in (model.frame_input, *model.query_inputs)
    ]
    whole = flatten(trace(_OnePair(model).eval(), pictures))
    freeze(whole)
    return whole


def _write_traced(model: Model, probe: Probe, staged: Path, say: Say) -> Bundle:
    """Through the passes that split a user's model."""
    manifest = model.manifest()
    if model.task == "detector":
        graphs = parts.grid_graphs(whole_graph(model))
    else:
        graphs = parts.three_graphs(whole_graph(model), ("scores",))
        manifest = replace(manifest, spec=parts.spec_of(graphs, model.task) | manifest.spec)
    bundle = parts.write_parts(graphs, manifest, probe, staged)
    parts.tell_split(graphs, bundle.manifest, say)
    return bundle


def _write_stages(model: Model, probe: Probe, staged: Path) -> Bundle:
    """For a model that is written as its graphs."""
    probe_file = staged.with_suffix(".probe.npz")
    probe.save(probe_file)
    stages = model.split()
    manifest = describe_graphs(model, stages, staged.stem)
    hints = hints_of(manifest)
    graphs = {}
    for role in manifest.roles:
        described = manifest.graphs[role]
        exported = to_onnx(stages, role, manifest)
        staged.with_name(described.file).write_bytes(exported.SerializeToString())
        gflop = 0.0
        if role == "query" or role in hints.heavy_roles:
            sizes = hints.usual_sizes(role) | {"crops": 1, "pairs": 1, "queries": 1}
            feeds = {t.name: np.zeros(t.sized(sizes), t.dtype) for t in described.inputs}
            gflop = round(graph.gflop(exported, feeds), 4)
        graphs[role] = replace(described, gflop=gflop)
    assets = {}
    for what, (suffix, content) in model.assets().items():
        assets[what] = f"{staged.stem}.{what}{suffix}"
        staged.with_name(assets[what]).write_bytes(content)
    names = [probe_file.name, *(each.file for each in graphs.values()), *assets.values()]
    manifest = replace(
        manifest,
        graphs=graphs,
        assets=assets,
        files={name: sha256(staged.with_name(name)) for name in names},
        probe=probe_file.name,
    )
    return Bundle(staged, manifest)


@torch.no_grad()
def _probe(model: Model, checkpoint: Path) -> Probe:
    blank = Probe(*probe_pictures(), expected=np.zeros(0, np.float32))
    if not model.one_pass:
        eager = CpuEngine(Torch(model, "fp32", torch.get_num_threads(), split=False))
        expected = torch.from_numpy(eager.probe_output(blank))
    else:
        queries = prepare_all(blank.pictures(), model.query_inputs).values()
        frames = torch.tensor(blank.frames(model.manifest()))
        expected = model(frames, [torch.tensor(query) for query in queries])
    if not expected.isfinite().all():
        raise JnnError(
            f"the model in {checkpoint} outputs NaN or infinity", "use another checkpoint"
        )
    return Probe(blank.frame, blank.queries, expected.numpy())
