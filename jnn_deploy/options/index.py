"""How an index reads its sources. These are fixed when it is made."""

from dataclasses import dataclass
from typing import TypedDict

from jnn_deploy.options.model import declared, option
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import DEFAULT_DPI, DPI_RANGE
from jnn_deploy.options.values import Number


@dataclass(frozen=True)
class IndexOptions:
    max_fps: float = option(
        1.0, Number(0, excludes_least=True), "Look at this many frames of each second of video."
    )
    dpi: float = option(DEFAULT_DPI, DPI_RANGE, "The resolution at which a PDF is drawn.")
    tile: int | None = option(
        None,
        declared(Search)["tile"].values,
        "Also index overlapping tiles of this side, for small objects.",
        metavar="PX",
    )


class IndexKeywords(TypedDict, total=False):
    """What an editor shows for `**options`. A test holds it equal to `IndexOptions`."""

    max_fps: float | None
    dpi: float | None
    tile: int | None
