"""Train the shipped finder in four stages, and pack it into the package.

    python -m export.patterns MATERIAL ...
    python -m export.shipped MATERIAL --out runs/shipped --backbone det.safetensors

A run that was cut off goes on where it stopped. docs/model-card.md describes the result.
"""

import json
import shutil
import tempfile
from dataclasses import replace as changed
from pathlib import Path
from typing import NamedTuple

import click
import onnx
import safetensors.torch
import torch
from msgspec.structs import replace

from jnn_deploy import bundle
from jnn_deploy._support.files import sha256
from jnn_deploy.bundle.manifest import Origin
from jnn_deploy.cli.common import Command, say
from jnn_deploy.datasets.crowds import Crowds
from jnn_deploy.datasets.pasting import read_pasted
from jnn_deploy.datasets.replay import Replayed
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.models.checkpoint import describe, load_model
from jnn_deploy.optimize import graph
from jnn_deploy.training.finder_loss import FinderLoss, ScoutLoss
from jnn_deploy.training.objective import Objective
from jnn_deploy.training.run import Training, train

CONF = 0.5


class Stage(NamedTuple):
    objective: type[Objective]
    epochs: int  # of 100 steps
    lr: float
    crowds: int  # kept on disk, about 3 MB each; with 0, every step has a new one
    other_inks: float = 0.35


STAGES = {
    "scout": Stage(ScoutLoss, 22, 0.005, 1100),
    "both": Stage(FinderLoss, 20, 0.002, 1300),
    "scout again": Stage(ScoutLoss, 14, 0.003, 1000),
    "both again": Stage(FinderLoss, 20, 0.0012, 0, other_inks=0.6),
}


def with_backbone(finder: Path, correlation: Path) -> Path:
    """The verifier starts from a correlation model's features, which have the same layout."""
    model, known = load_model(finder).model, load_model(correlation).model
    for name in ("backbone", "project"):
        model.get_submodule(f"verifier.{name}").load_state_dict(
            known.get_submodule(name).state_dict()
        )
    torch.save(describe(model), path := finder.with_name("with-backbone.pt"))
    return path


def pack(checkpoint: Path, conf: float, path: Path) -> None:
    """A bundle whose graphs point into its checkpoint, so that the weights are stored once."""
    content = describe(load_model(checkpoint, conf=conf).model)
    state = {name: tensor.contiguous() for name, tensor in content["model"].items()}
    with tempfile.TemporaryDirectory() as scratch, bundle.staging(path) as staged:
        weights = staged / f"{path.stem}.safetensors"
        safetensors.torch.save_file(state, weights, {"jnn": json.dumps(content["jnn"])})
        weights.chmod(0o644)
        plain = export(weights, Export(Path(scratch), path.stem, trt=False), say)
        stored, graphs = weights.read_bytes(), {}
        for role, described in plain.manifest.graphs.items():
            model, graphs[role] = graph.load(plain.graph_file(role)), described
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) > 4096 and (at := stored.find(tensor.raw_data)) > 0:
                    graph.point_to_file(tensor, weights.name, at, len(tensor.raw_data))
                    graphs[role] = replace(described, weights=weights.name)
            onnx.save(model, staged / described.file)
        shutil.copy(plain.file(plain.manifest.probe or ""), staged)
        manifest = replace(
            plain.manifest,
            graphs=graphs,
            files={file.name: sha256(file) for file in sorted(staged.iterdir())},
            checkpoint=Origin(weights.name, sha256(weights)),
        )
        bundle.publish(staged, path, manifest)


@click.command(cls=Command, help=__doc__)
@click.argument("material", type=Path)
@click.option("--out", type=Path, default="runs/shipped", help="The training run's folder.")
@click.option("--backbone", type=Path, help="A correlation checkpoint. Default: ImageNet's.")
@click.option("--epochs", type=int, help="Of each stage, in place of the recipe's.")
@click.option("--steps", default=100)
@click.option("--bundle", "path", type=Path, default=bundle.SHIPPED, help="The manifest to write.")
def main(
    material: Path, out: Path, backbone: Path | None, epochs: int | None, steps: int, path: Path
) -> None:
    pairs, _ = read_pasted(material / "patterns", material / "photos")
    source, validation = Crowds(pairs.patterns, pairs.photos).split()
    job, start = Training(out, "finder", resume=True, steps=steps), None
    for seed, (name, stage) in enumerate(STAGES.items()):
        folder = out / name.replace(" ", "-")
        own = changed(job, out=folder, init=start, seed=seed, objective=stage.objective)
        crowds = changed(source, other_inks=stage.other_inks)
        data = (
            Replayed(crowds, out / "crowds", stage.crowds) if stage.crowds else crowds,
            Replayed(validation, out / "held-out", 12),
        )
        train(changed(own, epochs=epochs or stage.epochs, lr=stage.lr), data, say)
        start = folder / "last.pt"
        if backbone and name == "scout":
            start = with_backbone(start, backbone)
    assert start
    pack(start, CONF, path)


if __name__ == "__main__":
    main()
