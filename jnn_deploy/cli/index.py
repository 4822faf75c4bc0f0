"""jnn-index."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.progress import lasting_progress
from jnn_deploy.cli import common, option_flags
from jnn_deploy.cli.values import PATH, ModelPath
from jnn_deploy.errors import JnnError
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.index import IndexKeywords, IndexOptions

if TYPE_CHECKING:
    from jnn_deploy.index.adding import Added


@click.command("jnn-index", cls=common.Command)
@click.argument("folder", type=PATH, metavar="INDEX")
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--recursive/--no-recursive", default=None, help="Take sub-folders. Default: yes.")
@common.group("options", common.those_given, *option_flags.flags_of(IndexOptions))
@click.option("--forget", is_flag=True, help="Remove these sources from the index.")
@click.option("--rebuild", is_flag=True, help="Start again, from these and all earlier sources.")
@click.option(
    "--engine",
    "model",
    type=ModelPath(),
    help="The bundle that embeds the pictures. Default: the kinds model.",
)
@common.engine_group
@click.option("--ray", metavar="ADDRESS", help="Spread the files over this cluster.")
def main(
    folder: Path,
    sources: tuple[str, ...],
    recursive: bool | None,
    options: IndexKeywords,
    forget: bool,
    rebuild: bool,
    model: Path | None,
    engine: EngineChoice,
    ray: str | None,
) -> None:
    """Store photos, PDFs and videos in the folder INDEX, for jnn-detect --index to search.

    Run it again to take in what is new, edited, moved or deleted. With no SOURCE, it looks at all
    the earlier ones.
    """
    from jnn_deploy.cluster.indexing import ClusterEmbedder
    from jnn_deploy.detector import Detector
    from jnn_deploy.index.archive import Index

    index = Index(folder)
    if forget:
        if rebuild or not sources:
            raise JnnError("--forget takes sources, and no --rebuild", "name what is to go")
        print(f"Files: {index.forget(sources):,} removed. {_size_of(folder, len(index))}")
        return
    with (
        Detector(model, **engine._asdict()) as detector,
        lasting_progress("pictures", common.say) as progress,
        common.on_signals(_stop),
    ):
        if model and detector.method.match != "kind":
            raise JnnError(f"{model} is no kinds model, and an index needs one", "leave it out")
        added = index.add(
            sources,
            detector,
            recursive=recursive,
            rebuild=rebuild,
            progress=progress,
            embedder=partial(ClusterEmbedder, ray, model, engine) if ray else None,
            **options,
        )
    print(f"Files: {_summary(added)}. {_size_of(folder, len(index))}")
    common.fail_for_left_out(added.errors)


def _stop(signal_number: int) -> None:
    common.say("Stopping. What was done is kept, and the same command goes on from there.")
    sys.exit(common.KILLED_BY_SIGNAL + signal_number)


def _summary(added: Added) -> str:
    counts = {
        "new or edited": added.embedded,
        "moved or copied": added.reused,
        "unchanged": added.unchanged,
        "removed": added.removed,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "none"


def _size_of(folder: Path, pictures: int) -> str:
    megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    return f"Pictures in the index: {pictures:,}, in {megabytes:,.1f} MB."
