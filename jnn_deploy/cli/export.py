"""jnn-export."""

from pathlib import Path
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import PATH, POSITIVE
from jnn_deploy.errors import JnnError


@click.command("jnn-export", cls=common.Command)
@click.argument("source", **common.MODEL, required=False)
@click.option("--fp16", is_flag=True, help="Add an FP16 variant. A CPU with BF16 runs it in that.")
@click.option("--int8", is_flag=True, help="Add an INT8 variant. Needs --calib.")
@click.option("--fp32", is_flag=True, help="Make FP32 a bundle's default again, plans included.")
@click.option("--calib", "calibration", type=PATH, help="Typical frames: a folder or a video.")
@click.option("--query", "queries", multiple=True, help="Typical queries to calibrate with.")
@click.option("--out", type=PATH, help="The folder. Default: here, or where the bundle is.")
@click.option("--name", help="The files' stem. Default: det, or rec for a recognizer.")
@common.setting_options
@click.option("--max-batch", type=POSITIVE, default=4, help="Frames in one run of a plan.")
@click.option("--max-queries", type=POSITIVE, help="Examples in one run of a plan.")
@click.option("--trt/--no-trt", default=None, help="Default: if TensorRT is installed.")
@click.option("--force", is_flag=True, help="Replace an existing bundle.")
def main(source: Path | None, queries: tuple[str, ...], **given: Any) -> None:
    """Make a bundle of ONNX graphs and TensorRT plans from a PyTorch checkpoint.

    Given a bundle's .json, add variants and plans to it, with no PyTorch. Given nothing, start from
    the shipped detector.
    """
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.export.exporting import Export, export

    asked = [name for name in ("fp32", "fp16", "int8") if given.pop(name)]
    if len(asked) > 1 and "fp32" in asked:
        raise JnnError(f"--fp32 and --{asked[1]} exclude each other", "give one")
    if (given["calibration"] or queries) and "int8" not in asked:
        raise JnnError("--calib and --query are for INT8", "add --int8")
    pictures = [picture for query in read_queries(queries)[0] for picture in query.pictures]
    given |= {"settings": common.take(given, common.SETTINGS), "precision": [None, *asked][-1]}
    given["also_fp16"] = len(asked) > 1
    bundle = export(source, Export(calibration_queries=pictures, **given), common.say)
    for name in (bundle.path.name, *bundle.manifest.files):
        print(bundle.path.with_name(name))
