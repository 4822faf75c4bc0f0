"""Seeded checkpoints and their bundles: the published layouts, and a narrow one of each family."""

import json
import shutil
from pathlib import Path

import numpy as np

from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from tests.support import narrow_dino, narrow_owl

EXPECTED = Path(__file__).parents[1] / "reference" / "expected"
RECOGNIZERS = ("authors-recognizer", "koch-batchnorm")
NARROW = {
    "darknet": {"width": 8, "size": 128},
    "correlation": {"width": 16, "size": 96, "scales": [2, 3]},
    "alexnet-jnn": {"width": 8, "vector": 32, "size": 127},
    "alexnet-siamese": {"width": 8, "vector": 32},
    "koch": {"widths": [4, 8, 8, 8], "vector": 32},
    "koch-bn": {"widths": [4, 8, 8, 8], "vector": 32},
    "vgg": {"widths": [4, 8, 8], "vector": 32},
}


def seeded(family, seed=0, **settings):
    """With weights under which the output depends on both pictures."""
    from jnn_deploy.models.checkpoint import build_model
    from tests.reference.make_case import state_dict

    model = build_model(family, {**NARROW[family], **settings})
    tensors = {key: list(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict(state_dict({"tensors": tensors, "gain": 1.0, "gains": {}}, seed))
    return model.eval()


def folder(name, root):
    import torch

    from jnn_deploy import export_model
    from jnn_deploy.export.exporting import Export, export
    from jnn_deploy.models.checkpoint import describe
    from tests.reference.make_case import image, write_case
    from tests.support import own_nets

    out = root / name
    if name == "planned" and not out.exists():
        shutil.copytree(root / "darknet", out)
        export(out / "det.json", Export(precision="fp32", max_queries=2, trt=True))
    if name == "kinds" and not (out / "done").exists():
        job = Export(out, settings={"size": 128}, precision="fp32", trt=False, force=True)
        export(narrow_owl.write(out / "owl"), job)
        (out / "done").touch()
    if name == "identity" and not (out / "done").exists():
        with narrow_dino.written(out / "dino") as weights:
            export(weights, Export(out, precision="int8", trt=False, force=True))
        (out / "done").touch()
    if name in own_nets.NETWORKS and not (out / "done").exists():
        model, told = own_nets.seeded(own_nets.NETWORKS[name]), []
        options = {"fp16": True, "trt": False, "force": True, "say": told.append}
        export_model(model, **own_nets.sizes(model), out=out, **options)
        (out / "told.txt").write_text("\n".join(told))
        (out / "done").touch()
    if not (out / "done").exists():
        if name in NARROW:
            out.mkdir(exist_ok=True)
            fewer = {"scales": [3]} if name == "correlation" else {}  # each is slow to trace
            torch.save(describe(seeded(name, **fewer)), out / "ckpt.pt")
            for seed, (stem, size) in enumerate(
                {"query": (60, 40), "other": (50, 70), "target": (200, 150)}.items()
            ):
                image(*size, seed).save(out / f"{stem}.png")
        else:
            write_case(name, out)
        precision = "fp32" if name in RECOGNIZERS else "fp16"
        export(out / "ckpt.pt", Export(out, precision=precision, trt=False, force=True))
        (out / "done").touch()
    return out


def manifest(out):
    return next(path for path in (out / "det.json", out / "rec.json") if path.exists())


def expected(name):
    return json.loads((EXPECTED / f"{name}.json").read_text())


def assert_original_boxes(detector, out):
    for stem, wanted in expected("authors-detector").items():
        query = detector.encode(out / f"{stem}.png")
        found = detector.detect(out / "target.png", query, wanted["conf"], wanted["iou"])
        rows = np.array(wanted["xyxy_score"])
        np.testing.assert_allclose(found.xyxy, rows[:, :4], atol=0.5)
        np.testing.assert_allclose(found.confidence, rows[:, 4], atol=1e-4)


def assert_same(found, wanted, pixels=0.02):
    assert found.class_id.tolist() == wanted.class_id.tolist()
    np.testing.assert_allclose(found.xyxy, wanted.xyxy, atol=pixels)
    np.testing.assert_allclose(found.confidence, wanted.confidence, atol=1e-4)


def finder_engine():
    return CpuEngine(OnnxRuntime(open_bundle(), "fp32", 1))
