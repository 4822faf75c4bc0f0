"""The identity model: search by instance on DATA/subjects, and recognition on DATA/products.

No query has a rival, and every threshold is the default.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import sets, setting
from benchmarks.kinds import scored
from jnn_deploy import Detector, Gallery, Query, Recognizer
from jnn_deploy.cli import common
from jnn_deploy.datasets import read_annotated
from jnn_deploy.imaging.images import list_images, to_picture

_TIMED_PHOTOS = 13  # spread over the set
_LARGE = 10_000  # examples in a gallery
Photo = tuple[Path, str]  # with the name of what it shows


def by_match(queries: Sequence[Query], match: str) -> list[Query]:
    return [Query.of(query, match=match) for query in queries]


def subjects(data: Path, **choices: Any) -> setting.Rows:
    trial = sets.trial(data, "subjects")
    rows = {}
    with Detector(**choices) as detector:
        for match in ("appearance", "kind", "instance"):
            asked = replace(trial, queries=by_match(trial.queries, match))
            rows[match] = scored(detector, asked, exclusive=False)
        rows["instance, as rivals"] = scored(detector, asked)
    return rows


def speed(data: Path, **choices: Any) -> setting.Rows:
    """The mean over some photos, each with its own subject as the query, or with all."""
    trial = sets.trial(data, "subjects", _TIMED_PHOTOS)
    queries = {match: by_match(trial.queries, match) for match in ("kind", "instance")}
    times: dict[str, list[dict[str, float]]] = {"1 query": [], f"{len(trial.queries)} queries": []}
    with Detector(**choices) as detector:
        for scene in trial.scenes:
            photo = to_picture(scene.image)
            for label, each in times.items():
                calls: dict[str, Callable[[], Any]] = {}
                for match, asked in queries.items():
                    if label == "1 query":
                        asked = [q for q in asked if q.name == scene.annotations[0].name]
                    calls[match] = partial(detector.bind(asked), photo)
                each.append(setting.medians(calls, runs=3))
    rows = {}
    for label, each in times.items():
        kind, instance = (np.mean([row[match] for row in each]) for match in queries)
        rows[label] = {
            "kind, ms": round(kind),
            "instance, ms": round(instance),
            "x": round(instance / kind, 2),
        }
    return rows


def product_photos(data: Path) -> list[Photo]:
    paths = list_images(data / "products" / "photos", recursive=True)
    return [(path, path.parent.name) for path in paths]


def percent(outcomes: Sequence[bool]) -> float:
    return round(100 * float(np.mean(outcomes)), 1)


def named(recognizer: Recognizer, gallery: Gallery, photos: Sequence[Photo]) -> dict[str, float]:
    answers = [(recognizer.match(path, gallery)[0], name) for path, name in photos]
    return {
        "top-1, %": percent([best.name == name for best, name in answers]),
        "named, %": percent([best.name == name and best.known for best, name in answers]),
    }


def products(data: Path, **choices: Any) -> setting.Rows:
    """For `unknown`, each photo is shown a gallery that lacks its own product."""
    gallery = Gallery.open(data / "products" / "gallery")
    photos = product_photos(data)
    with Recognizer(**choices) as recognizer:
        row = named(recognizer, gallery, photos)
        unknown = []
        for path, name in photos:
            others = [entry for entry in gallery if entry.name != name]
            unknown.append(not recognizer.match(path, others)[0].known)
    return {f"{len(gallery)} products": row | {"unknown, %": percent(unknown)}}


def distractors(data: Path, count: int) -> list[Query]:
    """The labelled packs of DATA/shelves, and then seeded crops of DATA/photos."""
    shelves = read_annotated([data / "shelves" / "instances.json"])
    pictures = [photo.crop(each) for photo in shelves.photos for each in photo.annotations]
    photos = [to_picture(path) for path in list_images(data / "photos")]
    rng = np.random.default_rng(0)
    while len(pictures) < count:
        photo = photos[len(pictures) % len(photos)]
        left, top = rng.integers(0, 140, 2).tolist()
        pictures.append(photo.crop((left, top, left + 160, top + 160)))
    return [Query(f"other {n}", (picture,)) for n, picture in enumerate(pictures[:count])]


def large(data: Path, **choices: Any) -> setting.Rows:
    few = Gallery.open(data / "products" / "gallery")
    many = Gallery([*few, *distractors(data, _LARGE - len(few))])
    photos = product_photos(data)
    rows = {}
    with Recognizer(**choices) as recognizer:
        for gallery in (few, many):
            row = named(recognizer, gallery, photos)
            call = partial(recognizer.match, photos[0][0], gallery)
            row["ms"] = round(setting.medians({"match": call}, runs=6)["match"])
            rows[f"{len(gallery)} examples"] = row
    return rows


PARTS = {"subjects": subjects, "speed": speed, "products": products, "large": large}


@click.command(cls=common.Command, help=__doc__)
@sets.data_argument
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--backend", default="auto")
@click.option("--precision", default="auto")
@click.option("--threads", type=int)
@setting.out_option
def main(data: Path, parts: Sequence[str], out: Path, **choices: Any) -> None:
    for part in parts:
        setting.report(out / f"identity.{part}.json", {part: PARTS[part](data, **choices)})


if __name__ == "__main__":
    main()
