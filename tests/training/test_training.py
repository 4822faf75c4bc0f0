import copy
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from jnn_deploy import JnnError
from jnn_deploy.datasets import read_annotated
from jnn_deploy.datasets.annotated import AnnotatedPairs
from jnn_deploy.datasets.classes import read_classes
from jnn_deploy.datasets.pairs import Framing
from jnn_deploy.datasets.synthetic.pasting import read_pasted
from jnn_deploy.models import FAMILIES
from jnn_deploy.models.checkpoint import load_model
from jnn_deploy.training.objective import RecipeOverrides
from jnn_deploy.training.pair_loss import PairLoss
from jnn_deploy.training.paper_loss import PaperLoss, paper_loss
from jnn_deploy.training.run import OBJECTIVES, Data, Training, train
from tests.support import cases, clips, datasets
from tests.support.commands import refuses, succeeds

QUICK = ["--epochs", 1, "--steps", 2, "--batch", 4, "--workers", 0, "--device", "cpu"]
TINY = {"width": 2, "size": 64}


def test_the_papers_loss_on_a_case_worked_by_hand():
    head = torch.zeros(2, 2, 5, 3, 3)
    anchors = torch.tensor([[0.2, 0.2], [1.0, 2.0]])
    boxes = torch.tensor([[[0.25, 1.0, 2.25, 2.0 + 1.0]]] * 2)  # centre (1.25, 2), size 2 by 2
    terms = paper_loss(head, anchors, boxes, torch.tensor([[True], [False]]))
    wanted = {
        "coordinates": 0.25**2 + 0.5**2 + math.log(2) ** 2,
        "object": 5 * math.log(2),
        "no object": 35 * math.log(2),
    }
    assert {name: 2 * term.item() for name, term in terms.items()} == pytest.approx(wanted)


def test_the_papers_settings_are_the_defaults():
    objective = PaperLoss(cases.seeded("darknet"), RecipeOverrides())
    optimiser = objective.optimiser(objective.defaults.lr)
    assert type(optimiser) is torch.optim.SGD
    assert optimiser.defaults["lr"] == 1e-4
    assert optimiser.defaults["momentum"] == 0.9
    assert objective.defaults[:2] == (160, 16)
    assert [objective.rate(epoch / 160) for epoch in (59, 60, 89, 90)] == pytest.approx(
        [1, 0.1, 0.1, 0.01]
    )
    assert OBJECTIVES.keys() == FAMILIES.keys() - {"kinds", "identity"}  # those come trained


@pytest.mark.parametrize("framing", [Framing((96, 96)), Framing((128, 128), (48,))])
def test_half_of_the_pairs_hold_their_query_where_the_box_says(tmp_path, framing):
    training, validation = AnnotatedPairs(read_annotated([datasets.coco(tmp_path, 30)])).split()
    assert not {p.path for p in training.data.photos} & {p.path for p in validation.targets}
    pairs = training.pairs(np.random.default_rng(0), 40, framing)
    right = []
    for query, label, (picture, boxes, labels) in zip(*pairs, strict=True):
        for box in boxes[np.equal(labels, label)]:
            colour = np.asarray(picture.crop(tuple(box))).mean((0, 1))
            right.append(
                np.argmax(colour) == np.argmax(np.asarray(query).mean((0, 1)))
                and np.ptp(colour) > 50
            )
    assert len(right) == 20
    assert sum(right) >= 17  # a few scenes are made grey


def test_pasted_pairs_are_half_positive_and_validation_shares_nothing(tmp_path):
    source, _ = read_pasted(**datasets.pasting_folders(tmp_path))
    pairs = source.pairs(np.random.default_rng(0), 12, Framing((128, 128)))
    assert (
        sum(label in scene.labels for label, scene in zip(pairs.labels, pairs.scenes, strict=True))
        == 6
    )
    training, validation = source.split()
    assert not {*training.patterns, *training.photos} & {*validation.patterns, *validation.photos}


def test_balanced_pairs_are_labelled_by_their_classes(tmp_path):
    classes = read_classes([datasets.class_folders(tmp_path)])
    batch = PairLoss(cases.seeded("koch"), RecipeOverrides()).batch(
        classes, np.random.default_rng(0), 20
    )
    gaps = (batch["images"][0].float() - batch["images"][1]).abs().mean((1, 2, 3))
    assert (gaps < 10).tolist() == batch["same"].tolist()
    assert batch["same"].sum() == 10


@pytest.mark.parametrize("family", OBJECTIVES)
def test_every_family_can_learn_one_batch(family, tmp_path):
    from jnn_deploy.models.checkpoint import build_model

    torch.manual_seed(0)
    model = build_model(family, {"width": 8} if family == "finder" else cases.NARROW[family])
    rng = np.random.default_rng(0)
    overrides = RecipeOverrides(
        "adamw", pairs="balanced" if family == "koch" else "all", distort=True
    )
    objective = OBJECTIVES[family](model, overrides)
    source = (
        read_pasted(**datasets.pasting_folders(tmp_path), positives=1)[0]
        if model.task == "detector"
        else read_classes([datasets.class_folders(tmp_path)])
    )
    objective.start_fresh(source, rng)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()
    batch = objective.batch(source, rng, 4)
    optimiser = objective.optimiser(1e-3)
    losses = []
    for _ in range(40):
        optimiser.zero_grad()
        losses.append(sum(objective(batch).values()))
        losses[-1].backward()
        optimiser.step()
    assert min(losses[-5:]) < 0.8 * losses[0]


@pytest.mark.parametrize("family", ["darknet", "alexnet-jnn"])
def test_a_run_that_was_stopped_resumes_exactly(tmp_path, family):
    detects = family == "darknet"
    data = Data(
        [datasets.voc(tmp_path / "d") if detects else datasets.class_folders(tmp_path / "d")]
    )

    def job(name, **changes):
        settings = TINY if detects else cases.NARROW[family]
        return Training(
            tmp_path / name,
            family,
            settings,
            **{
                "resume": True,
                "epochs": 3,
                "steps": 2,
                "batch": 2,
                "workers": 0,
                "device": "cpu",
                **changes,
            },
        )

    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    train(job("whole"), data)
    with pytest.raises(KeyboardInterrupt):
        train(job("parts"), data, progress=stop)
    with pytest.raises(JnnError, match="batch was 2"):
        train(job("parts", batch=3), data)
    train(job("parts", workers=1), data)
    whole, parts = (torch.load(tmp_path / name / "last.pt") for name in ("whole", "parts"))
    torch.testing.assert_close(parts["model"], whole["model"], atol=0, rtol=0)
    assert parts["history"] == whole["history"]
    best = torch.load(tmp_path / "parts" / "best.pt")["history"][-1]
    assert best["validation"] == min(row["validation"] for row in whole["history"])


def test_problems_are_named_before_training_and_the_checkpoint_needs_no_flags(tmp_path):
    path = datasets.coco(tmp_path)
    content = json.loads(path.read_text())
    content["categories"].append({"id": 9, "name": "rare"})
    content["annotations"][0]["category_id"] = 9
    content["annotations"][1]["bbox"] = None
    path.write_text(json.dumps(content))
    (tmp_path / "images" / "2.png").unlink()
    arguments = ["--data", path, "--out", tmp_path / "run", *QUICK]
    result = succeeds(
        "train",
        *arguments,
        "--family",
        "darknet",
        "--layout",
        "paper",
        "--joints",
        "2,3",
        "--width",
        2,
        "--size",
        64,
    )
    before = result.stderr.partition("Training darknet")[0]
    assert all(
        text in before
        for text in (
            "annotations[1] is broken",
            "2.png does not exist; the photo was skipped",
            "rare is in one photo only",
        )
    )
    loaded = load_model(result.stdout.strip())
    assert (loaded.model.settings.layout, set(loaded.sources.values())) == ("paper", {"checkpoint"})
    assert (tmp_path / "run" / "losses.png").exists()
    assert "--resume" in refuses("train", *arguments)
    assert "no class 'rat'" in refuses(
        "train", *arguments, "--out", tmp_path / "b", "--family", "darknet", "--hold-out", "rat"
    )


def test_fine_tuning_the_shipped_weights_moves_them_a_little(tmp_path):
    from jnn_deploy.bundle import SHIPPED_WEIGHTS

    result = succeeds(
        "train",
        "--init",
        "shipped",
        "--data",
        datasets.coco(tmp_path),
        "--out",
        tmp_path / "run",
        *QUICK,
    )
    before, after = (
        load_model(p).model.verifier.project.weight
        for p in (SHIPPED_WEIGHTS, tmp_path / "run" / "best.pt")
    )
    assert 0 < (after - before).abs().max() < 0.01
    assert all(word in result.stderr for word in ("Before: AP50", "After: AP50", "new threshold"))


@pytest.mark.slow
def test_two_processes_under_torchrun_average_their_gradients(tmp_path):
    """One step of plain SGD, against the two ranks' batches worked through here."""
    from jnn_deploy.models.checkpoint import describe

    model = cases.seeded("darknet", **TINY)
    folder = datasets.voc(tmp_path / "d")
    torch.save(describe(model), tmp_path / "start.pt")
    (tmp_path / "main.py").write_text("from jnn_deploy.cli.train import main\nmain()\n")
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={clips.free_port()}",
    ]
    job = [
        "--init",
        tmp_path / "start.pt",
        "--data",
        folder,
        "--out",
        tmp_path / "run",
        *QUICK,
        "--steps",
        1,
        "--precision",
        "fp32",
        "--lr",
        0.01,
    ]
    done = subprocess.run(
        [sys.executable, *launch, tmp_path / "main.py", *map(str, job)],
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    objective = PaperLoss(model, RecipeOverrides()).train()
    source, _ = AnnotatedPairs(read_annotated([folder])).split()
    start = copy.deepcopy(model.state_dict())
    for rank in (0, 1):
        model.load_state_dict(start)  # each process began with the same running statistics
        batch = objective.batch(source, np.random.default_rng([0, 0, rank, 0]), 4)
        sum(objective(batch).values()).backward()
    bias = model.conv7[1].bias
    trained = load_model(tmp_path / "run" / "last.pt").model.conv7[1].bias
    torch.testing.assert_close(trained, bias - 0.01 * bias.grad / 2, atol=1e-4, rtol=0)


def test_dropout_leaves_equal_pictures_equal_in_a_siamese_network():
    model = cases.seeded("alexnet-siamese").train()
    images = torch.randint(256, (3, 224, 224, 3), dtype=torch.uint8)
    torch.testing.assert_close(model.pairs(images, images), model.fcOut.bias.expand(3))
