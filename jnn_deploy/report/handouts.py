"""The folders in which a report hands files to other tools, and safe names for those files."""

from collections.abc import Sequence
from pathlib import Path

from jnn_deploy.outputs.paths import PathTemplate
from jnn_deploy.query import SUFFIX, Query

CLIPS_FOLDER = "clips"
COCO_FOLDER = "coco"
CROPS_FOLDER = "crops"
MARKED_FOLDER = "marked"
YOLO_FOLDER = "yolo"


def file_names(names: Sequence[str]) -> list[str]:
    """Safe, and all different, even where case is ignored."""
    pattern = PathTemplate("{source}")
    return [str(pattern.path(name.replace("/", "_"))) for name in names]


def source_stems(sources: Sequence[str]) -> list[str]:
    """Their names with no folder or suffix, also all different."""
    pattern = PathTemplate("{source}")
    return [str(pattern.path(source if "/" in source else f"./{source}")) for source in sources]


def query_folders(folder: Path, names: Sequence[str]) -> list[Path]:
    return [folder / name for name in file_names(names)]


def query_files(queries: Sequence[Query], folder: Path) -> list[Path]:
    names = file_names([query.name for query in queries])
    return [folder / f"{name}{SUFFIX}" for name in names]
