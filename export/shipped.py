"""Train the shipped detector, choose its threshold, and pack it into the package.

    python -m export.patterns MATERIAL ...
    python -m export.shipped MATERIAL --out runs/shipped

A run that was cut off goes on where it stopped. docs/model-card.md describes the result.
"""

import json
import shutil
import tempfile
from pathlib import Path

import click
import onnx
import safetensors.torch
from msgspec.structs import replace

from jnn_deploy import Detector, bundle
from jnn_deploy._support.files import sha256
from jnn_deploy.bundle.manifest import Origin
from jnn_deploy.cli.common import Command, say
from jnn_deploy.datasets.pasting import PastedPairs, read_pasted
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.models.checkpoint import describe, load_model
from jnn_deploy.optimize import graph
from jnn_deploy.training.run import Training, train

FALSE_ALARMS = 0.02  # for one query in one frame


def choose_threshold(checkpoint: Path, validation: PastedPairs) -> float:
    """The lowest that keeps to FALSE_ALARMS, on patterns and photos that training never saw.

    Real things score lower than pasted ones, so the best F1 here would be too strict. False alarms
    come from real photos in both cases.
    """
    trial = trials.from_pasting(validation, scenes=300, classes=30, size=(640, 360))
    scores = detection.evaluate(Detector(checkpoint), trial)
    threshold = next(
        n / 100 for n in range(1, 101) if scores.at(n / 100)["false_alarms_a_pair"] <= FALSE_ALARMS
    )
    say(f"Validation AP50 {scores.all_pairs.ap50:.1f}; {scores.at(threshold)}")
    return threshold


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
            model = graph.load(plain.graph_file(role))
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) > 4096 and (at := stored.find(tensor.raw_data)) > 0:
                    graph.point_to_file(tensor, weights.name, at, len(tensor.raw_data))
            onnx.save(model, staged / described.file)
            graphs[role] = replace(described, weights=weights.name)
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
@click.option("--epochs", default=12, help="Of 200 steps.")
@click.option("--steps", default=200)
@click.option("--bundle", "path", type=Path, default=bundle.SHIPPED, help="The manifest to write.")
def main(material: Path, out: Path, epochs: int, steps: int, path: Path) -> None:
    # Every query meets every scene of its batch, so most pairs lack their query even so.
    pairs, _ = read_pasted(material / "patterns", material / "photos", positives=1.0)
    source, validation = pairs.split()
    job = Training(out, "correlation", resume=True, epochs=epochs, steps=steps)
    best = train(job, (source, validation), say)
    pack(best, choose_threshold(best, validation), path)


if __name__ == "__main__":
    main()
