"""What the benchmarks run on, and where their results go."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from jnn_deploy import Query
from jnn_deploy._support.files import write_whole
from jnn_deploy.bench import workload
from jnn_deploy.cli import common
from jnn_deploy.engines import info
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.imaging.images import Pixels, to_picture
from tests.reference.make_case import write_case

SAMPLES = Path(__file__).parents[1] / "examples" / "samples"
SD, HD = (640, 360), (1920, 1080)
Rows = Mapping[str, Mapping[str, Any]]

out_option = click.option("--out", type=Path, default="out/benchmarks", help="For the JSON.")
runs_option = click.option("--runs", default=15, help="Timed calls of each contender.")


def frame(size: tuple[int, int]) -> Pixels:
    return workload.load_frames(SAMPLES / "scene.png", size)[0]


def queries(count: int) -> list[Query]:
    """The sample box, and then pieces of the sample photo."""
    pictures = workload.make_examples([to_picture(SAMPLES / "box.png")], frame(SD), count)
    return [Query(str(n), (picture,)) for n, picture in enumerate(pictures)]


@contextmanager
def published(layout: str, **job: Any) -> Iterator[Path]:
    """The manifest of a bundle in a published layout, with ckpt.pt beside it.

    Its weights are seeded, which changes no time but that of NMS.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_case(layout, Path(folder))
        yield export(Path(folder, "ckpt.pt"), Export(Path(folder), trt=False, **job)).path


def report(path: Path, tables: Mapping[str, Rows]) -> None:
    content = {**tables, "hardware": info.hardware(), "versions": info.versions()}
    write_whole(path, json.dumps(content, indent=1).encode() + b"\n")
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = {name: [str(row.get(c, "")) for c in columns] for name, row in rows.items()}
        common.print_table([title, *columns], cells)
