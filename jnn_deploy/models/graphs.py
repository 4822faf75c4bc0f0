"""A model's stages as the graphs of a bundle: modules with named, described tensors."""

from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import nn

from jnn_deploy.bundle.manifest import Graph, Manifest, Tensor
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.models.base import Model, Stages
from jnn_deploy.models.finder import Finder
from jnn_deploy.models.finder_graphs import finder_graphs


class GraphModule(nn.Module):
    """Takes and returns tensors in the order of `manifest.graphs[role]`."""

    def __init__(self, stages: Stages, role: str, manifest: Manifest) -> None:
        super().__init__()
        self.stages, self.role, self.task = stages, role, manifest.task
        cache = {tensor.name for tensor in manifest.graphs["query"].outputs}
        self.cached = [t.name for t in manifest.graphs[role].inputs if t.name in cache]

    def forward(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if isinstance(self.stages, Finder):
            return [x.float() for x in self.stages.run(self.role, inputs)]
        if self.role == "query":
            return [x.float() for x in self.stages.encode(inputs).values()]
        if self.role == "frame" and self.task == "recognizer":
            return [x.float() for x in self.stages.embed(inputs[0])]
        given, cache = inputs[: -len(self.cached)], inputs[-len(self.cached) :]
        features = self.stages.embed(given[0]) if self.role == "frame" else given
        return [self.stages.match(features, dict(zip(self.cached, cache, strict=True))).float()]


@torch.no_grad()
def describe_graphs(model: Model, stages: Stages, stem: str) -> Manifest:
    """The model's manifest with its graphs' tensors, found by running them once."""
    manifest = model.manifest()
    if isinstance(model, Finder):
        return replace(manifest, graphs=finder_graphs(model, stem))
    queries = tuple(_image(spec, "queries") for spec in manifest.query_inputs)
    frames = _image(manifest.frame_input, "frames")
    width, height = manifest.frame_input.sizes[0]
    sizes = {"frames": 1, "queries": 1, "height": height, "width": width}
    cache = stages.encode([example(tensor, sizes) for tensor in queries])
    features = stages.embed(example(frames, sizes))
    cached = tuple(_features(name, x, "queries") for name, x in cache.items())
    graphs = {"query": Graph(f"{stem}.query.onnx", queries, cached)}
    if manifest.task == "recognizer":
        embedded = tuple(_features(f"features{n}", x, "frames") for n, x in enumerate(features))
        scores = Tensor("scores", "float32", ("frames", "queries"), ("frame", "query"))
        graphs["frame"] = Graph(f"{stem}.onnx", (frames,), embedded)
        graphs["match"] = Graph(f"{stem}.match.onnx", (*embedded, *cached), (scores,))
    else:
        _, _, anchors, _, rows, columns = stages.match(features, cache).shape
        grid = ("rows", "columns") if "height" in frames.shape else (rows, columns)
        axes = ("frame", "query", "anchor", "x, y, w, h, score", "row", "column")
        head = Tensor("head", "float32", ("frames", "queries", anchors, 5, *grid), axes)
        inputs = (frames, *(tensor for tensor in cached if tensor.name != "anchors"))
        graphs["frame"] = Graph(f"{stem}.onnx", inputs, (head,))
    return replace(manifest, graphs=graphs)


def example(tensor: Tensor, sizes: dict[str, int]) -> torch.Tensor:
    return torch.zeros(tensor.sized(sizes), dtype=getattr(torch, tensor.dtype))


def _image(spec: ImageInput, count: str) -> Tensor:
    width, height = spec.sizes[0] if len(spec.sizes) == 1 else ("width", "height")
    channels = {"rgb": 3, "rgb+mask": 4, "grey": 1}[spec.color]
    axes = ("query" if count == "queries" else "frame", "row", "column", spec.color)
    return Tensor(spec.name, "uint8", (count, height, width, channels), axes)


def _features(name: str, x: torch.Tensor, count: str) -> Tensor:
    axes = {2: ("feature",), 3: ("item", "feature"), 4: ("channel", "row", "column")}[x.ndim]
    first = "query" if count == "queries" else "frame"
    return Tensor(name, "float32", (count, *x.shape[1:]), (first, *axes))
