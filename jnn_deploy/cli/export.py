"""jnn-export."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from jnn_deploy.cli import common, option_flags
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.option_flags import QueryFlags, SearchFlags
from jnn_deploy.cli.own_model import OwnModelFlags, own_model_group
from jnn_deploy.cli.training_flags import darknet_options
from jnn_deploy.cli.values import PATH, FrameSize, ModelPath, Sides
from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search

if TYPE_CHECKING:
    from jnn_deploy.bundle import Bundle
    from jnn_deploy.export.exporting import Export, Source
    from jnn_deploy.query import Query


@dataclass(frozen=True)
class _Precisions:
    fp16: bool
    int8: bool
    fp32: bool

    def __post_init__(self) -> None:
        if self.fp32 and (self.fp16 or self.int8):
            other = "--fp16" if self.fp16 else "--int8"
            raise JnnError(f"--fp32 and {other} exclude each other", "give one")

    @property
    def lowest(self) -> Literal["fp32", "fp16", "int8"] | None:
        if self.int8:
            return "int8"
        if self.fp16:
            return "fp16"
        return "fp32" if self.fp32 else None


@click.command("jnn-export", cls=common.Command)
@click.argument("source", type=ModelPath(), required=False)
@common.group(
    "precisions",
    _Precisions,
    click.option(
        "--fp16", is_flag=True, help="Add an FP16 variant. A CPU with BF16 runs it in that."
    ),
    click.option("--int8", is_flag=True, help="Add an INT8 variant. Needs --calib."),
    click.option(
        "--fp32", is_flag=True, help="Make FP32 a bundle's default again, plans included."
    ),
)
@click.option("--calib", "calibration", type=PATH, help="Typical frames: a folder or a video.")
@click.option(
    "--query",
    "query_arguments",
    multiple=True,
    help="An example picture: to calibrate INT8 with, or for --standalone and --triton.",
)
@click.option("--out", type=PATH, help="The folder. Default: here, or where the bundle is.")
@click.option("--name", help="The files' stem. Default: det, or rec for a recognizer.")
@click.option(
    "--size", type=Sides(), help="The size of the network's input: WxH, or a square's side."
)
@own_model_group
@common.group(
    "family_settings",
    common.those_given,
    darknet_options,
    click.option(
        "--oblong",
        is_flag=True,
        default=None,
        help="For the kinds model: follow the frame's shape, and do not stretch it.",
    ),
)
@click.option("--max-batch", type=POSITIVE, default=4, help="Frames in one run of a plan.")
@click.option("--max-queries", type=POSITIVE, help="Examples in one run of a plan.")
@click.option(
    "--trt/--no-trt", default=None, help="Build TensorRT plans. Default: if TensorRT is installed."
)
@click.option("--standalone", is_flag=True, help="Write one ONNX file, from frame to boxes.")
@click.option(
    "--frame-size",
    type=FrameSize(),
    metavar="WxH",
    help="The size of the frames that a --standalone graph takes.",
)
@click.option("--triton", type=PATH, metavar="DIR", help="Write a Triton model repository.")
@option_flags.query_group
@option_flags.search_group
@click.option("--force", is_flag=True, help="Replace an existing bundle.")
def main(
    source: Path | None,
    precisions: _Precisions,
    calibration: Path | None,
    query_arguments: tuple[str, ...],
    out: Path | None,
    name: str | None,
    size: tuple[int, int] | None,
    own_flags: OwnModelFlags,
    family_settings: Mapping[str, object],
    max_batch: int,
    max_queries: int | None,
    trt: bool | None,
    standalone: bool,
    frame_size: tuple[int, int] | None,
    triton: Path | None,
    query_flags: QueryFlags,
    search: SearchFlags,
    force: bool,
) -> None:
    """Make a bundle of ONNX graphs and TensorRT plans from a model.

    SOURCE is your own model (a checkpoint with --model, a .pt2 or an ONNX file), or a checkpoint of
    a built-in family. Given a bundle's .json, add variants and plans to it, with no PyTorch. Given
    nothing, start from the shipped detector. Given `kinds` or `identity`, fetch that model into
    the cache. --conf sets a bundle's default threshold; the other search options are for
    --standalone and --triton.
    """
    from jnn_deploy.cli.queries import read_queries, read_settings
    from jnn_deploy.export.exporting import Export, export
    from jnn_deploy.query import QuerySettings

    makes_bundle = not standalone and triton is None
    calibrates = calibration or (query_arguments and makes_bundle)
    if calibrates and not precisions.int8:
        raise JnnError("--calib and --query are for INT8", "add --int8")
    if standalone or frame_size:
        has_queries = query_arguments or query_flags.texts
        if not (standalone and frame_size and has_queries) or triton or precisions.int8:
            raise JnnError(
                "--standalone needs --query and --frame-size, and takes no --int8 or --triton"
            )
    query_settings, _ = read_settings(query_flags, search)
    queries, _ = read_queries(query_arguments)
    queries = query_settings.applied(queries)

    own_model = own_flags.model(source, size)
    settings: dict[str, object] = {}
    if own_model is None and size is not None:
        settings["size"] = _square_side(size)
    settings.update(family_settings)
    if makes_bundle:
        conf = search.options.conf
        if search.options != Search(conf=conf) or query_settings != QuerySettings():
            raise JnnError("a bundle holds no search options", "add --standalone or --triton")
        if conf is not None:
            settings["conf"] = conf
    job = Export(
        out=out,
        name=name,
        precision=precisions.lowest,
        calibration=calibration,
        calibration_queries=[picture for query in queries for picture in query.pictures],
        settings=settings,
        max_batch=max_batch,
        max_queries=max_queries,
        trt=trt,
        force=force,
        also_fp16=precisions.fp16 and precisions.int8,
    )

    model = own_model or source
    if triton:
        print(_write_triton(model, job, queries, search.options, triton))
    elif frame_size:
        print(_write_standalone(model, job, queries, search.options, frame_size))
    else:
        bundle = export(model, job, common.say)
        for file in (bundle.path.name, *bundle.manifest.files):
            print(bundle.path.with_name(file))


def _square_side(size: tuple[int, int]) -> int:
    width, height = size
    if width != height:
        raise JnnError(
            f"a built-in model takes one side, not {width}x{height}",
            "give one number, or add --model FILE:NAME for a model of your own",
        )
    return width


def _write_triton(
    source: Source, job: Export, queries: Sequence[Query], search: Search, folder: Path
) -> Path:
    from jnn_deploy.export.triton import check_repository, write_repository

    check_repository(folder, job.force)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = _bundle_to_deploy(source, job, Path(scratch), trt=job.trt)
        _embed_in_photos(bundle, queries)
        return write_repository(bundle, queries, as_keywords(search), folder)


def _embed_in_photos(bundle: Bundle, queries: Sequence[Query]) -> None:
    """Their photos are not saved. With no model for kinds here, saving says what is lost."""
    from jnn_deploy.detector import Detector

    waiting = [query for query in queries if query.awaits_embedding]
    if waiting:
        with suppress(JnnError), Detector(bundle.path, "onnxruntime", "fp32", "cpu") as detector:
            for query in waiting:
                detector.encode(query)


def _write_standalone(
    source: Source,
    job: Export,
    queries: Sequence[Query],
    search: Search,
    frame_size: tuple[int, int],
) -> Path:
    from jnn_deploy._support.files import check_outputs
    from jnn_deploy.bundle import model_files
    from jnn_deploy.export.exporting import OwnModel
    from jnn_deploy.export.standalone.run import write_standalone

    path = (job.out or Path()) / f"{job.name or 'det'}.standalone.onnx"
    inputs = [source.file] if isinstance(source, OwnModel) else model_files(source)
    check_outputs([path], inputs, job.force)
    precision = job.precision or "fp32"
    with tempfile.TemporaryDirectory() as scratch:
        bundle = _bundle_to_deploy(source, job, Path(scratch), trt=False)
        write_standalone(
            bundle, queries, frame_size, as_keywords(search), precision, path, common.say
        )
    return path


def _bundle_to_deploy(source: Source, job: Export, scratch: Path, trt: bool | None) -> Bundle:
    """The source, if it is a bundle that needs no change. Otherwise a new one, in `scratch`."""
    from jnn_deploy.bundle import is_bundle, open_bundle
    from jnn_deploy.export.exporting import OwnModel, export

    needs_change = job.precision or job.settings or job.trt
    if not needs_change and not isinstance(source, OwnModel) and (not source or is_bundle(source)):
        return open_bundle(source)
    return export(source, replace(job, out=scratch, trt=trt), common.say)
