"""The detection protocols of the JNN paper. No photo that shows a test class reaches training.

    python -m export.paper_detection voc --train VOC2007/ImageSets/Main/trainval.txt \\
        --train VOC2012 --test VOC2007/ImageSets/Main/test.txt --out runs/voc

Each trains the paper's network with the paper's settings, exports it, and scores the bundle.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from export.recipe import Run, run_options
from jnn_deploy import Detector, JnnError
from jnn_deploy.cli import common
from jnn_deploy.datasets import read_annotated
from jnn_deploy.datasets.annotated import AnnotatedPairs
from jnn_deploy.datasets.boxes import Annotated
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.training.run import say_notes

VOC_UNSEEN = ("aeroplane", "cat", "cow", "sheep")
COCO_NAMES = {  # of the VOC classes that COCO calls something else
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
VOC = (
    *COCO_NAMES,
    *"bicycle bird boat bottle bus car cat chair cow dog horse person sheep train".split(),
)
COCO = (  # in the order of their ids, which the splits follow
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
).split(",")
# The rows of Table IX. Its fifth joint follows conv6, and so has the key joint6.
ABLATION = ("1", "12", "123", "1234", "12346", "14", "24", "34", "124", "134")


@dataclass(frozen=True)
class Protocol:
    train: Annotated
    test: Annotated
    unseen: Collection[str]
    seen_too: bool = False  # whether the training classes are scored as well

    def training_data(self) -> Annotated:
        renamed = (COCO_NAMES.get(name, name) for name in self.unseen)
        kept = self.train.without({*self.unseen, *renamed})
        tested = {photo.path for photo in self.test.photos} if self.seen_too else set()
        return Annotated([photo for photo in kept.photos if photo.path not in tested])

    def test_data(self) -> dict[str, Annotated]:
        groups = {"unseen": self.unseen}
        if self.seen_too:
            groups["seen"] = self.test.examples().keys() - set(self.unseen)
        return {group: self.test.only(names) for group, names in groups.items()}


def logo_test_classes(names: Collection[str], seed: int) -> list[str]:
    """125 of OpenLogo's 335, or that share of another set."""
    order = np.random.default_rng(seed).permutation(sorted(names)).tolist()
    return order[: round(len(order) * 125 / 335)]


def protocols(name: str, train: Annotated, test: Annotated, seed: int) -> dict[str, Protocol]:
    if name == "coco":
        return {f"split{n + 1}": Protocol(train, test, COCO[n::4]) for n in range(4)}
    if name == "coco-to-voc":
        return {name: Protocol(train, test, VOC)}
    if name == "openlogo":
        return {name: Protocol(train, test, logo_test_classes(train.examples(), seed))}
    voc = Protocol(train, test, VOC_UNSEEN, seen_too=True)
    return {name: voc} if name == "voc" else {f"joints{joints}": voc for joints in ABLATION}


def carry_out(run: Run, name: str, protocol: Protocol, settings: Any) -> dict[str, float]:
    known = protocol.training_data()
    tests = {g: trials.from_annotations(x, seed=run.seed) for g, x in protocol.test_data().items()}
    common.say(f"{name}: {len(known.photos)} photos of {len(known.examples())} classes to train on")
    steps = max(1, len(known.photos) // (run.batch or 16))
    _, bundle = run.train_and_export(
        name, AnnotatedPairs(known).split(), family="darknet", settings=settings, steps=steps
    )
    row = {}
    with Detector(bundle.path, threads=run.threads) as detector:
        for group, trial in tests.items():
            scores = detection.evaluate(detector, trial)
            row[f"{group}, all pairs"] = scores.all_pairs.ap50
            row[f"{group}, positive pairs"] = scores.positive_pairs.ap50
    return row


@click.command(cls=common.Command, help=__doc__)
@click.argument("name", type=click.Choice(["voc", "coco-to-voc", "coco", "openlogo", "ablation"]))
@click.option("--train", type=Path, multiple=True, required=True, help="As jnn-train's --data.")
@click.option("--test", type=Path, multiple=True, help="OpenLogo has none: it is split by class.")
@click.option("--width", default=32, help="Less than 32 narrows the network, for a trial.")
@click.option("--size", default=448)
@run_options
def main(
    name: str, train: Sequence[Path], test: Sequence[Path], width: int, size: int, **options: Any
) -> None:
    if not test and name != "openlogo":
        raise JnnError(f"the {name} protocol has photos of its own to test on", "give --test")
    run, known = Run(**options), read_annotated(train)
    tested = read_annotated(test) if test else known
    say_notes([*dict.fromkeys([*known.notes, *tested.notes])], common.say)
    rows = {}
    for part, protocol in protocols(name, known, tested, run.seed).items():
        joints = part.removeprefix("joints") if name == "ablation" else "124"
        settings = {"layout": "paper", "joints": [*map(int, joints)], "width": width, "size": size}
        rows[part] = carry_out(run, part, protocol, settings)
        run.report(rows, show=False)
    run.report(rows)


if __name__ == "__main__":
    main()
