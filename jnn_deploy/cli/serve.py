"""jnn-serve."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.names import canonical
from jnn_deploy.cli import common, events, option_flags
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.option_flags import QueryFlags, SearchFlags
from jnn_deploy.cli.values import PATH
from jnn_deploy.errors import JnnError, require
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.model import as_keywords

if TYPE_CHECKING:
    from jnn_deploy.events.regions import Regions


@click.command("jnn-serve", cls=common.Command)
@common.model_option
@common.identity_option
@option_flags.query_option
@option_flags.query_group
@click.option(
    "--store",
    "folder",
    type=PATH,
    help="A folder that keeps queries, lines, zones, totals and events. "
    "Default: one for this port, in the user's state folder.",
)
@click.option("--no-store", is_flag=True, help="Keep nothing over a restart.")
@click.option("--index", "index_folder", type=PATH, help="An index to search, from jnn-index.")
@click.option("--source", "sources", multiple=True, metavar="NAME=URL", help="A camera to watch.")
@events.regions_group
@events.delivery_group
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a token.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on; 0 takes a free one.",
)
@click.option("--token-file", type=PATH, help="Requests must carry its text as a bearer token.")
@click.option(
    "--queue",
    type=POSITIVE,
    default=16,
    show_default=True,
    help="The most requests in progress. Further ones get a 503.",
)
@option_flags.search_group
@common.engine_group
def main(
    model: Path | None,
    identity: Path | None,
    query_arguments: tuple[str, ...],
    query_flags: QueryFlags,
    folder: Path | None,
    no_store: bool,
    index_folder: Path | None,
    sources: tuple[str, ...],
    regions: Regions,
    delivery: events.Delivery,
    host: str,
    port: int,
    token_file: Path | None,
    queue: int,
    search: SearchFlags,
    engine: EngineChoice,
) -> None:
    """Serve a detector over HTTP, with a page to try it on. Search options are the defaults."""
    for module in ("fastapi", "uvicorn", "prometheus_client", "python_multipart"):
        require(module, "serve", "jnn-serve")
    from jnn_deploy.cli.queries import read_queries, read_settings
    from jnn_deploy.detector import Detector
    from jnn_deploy.index.archive import Index
    from jnn_deploy.serve.cameras import Cameras
    from jnn_deploy.serve.folder import claimed
    from jnn_deploy.serve.guard import Limits
    from jnn_deploy.serve.run import read_token, serve
    from jnn_deploy.serve.service import Service
    from jnn_deploy.serve.store import Store

    if folder and no_store:
        raise JnnError("--store and --no-store contradict each other", "give one of them")
    token = read_token(token_file, host)
    addresses = _addresses(sources)
    if (delivery.sends or regions) and not addresses:
        raise JnnError("lines, zones and events are for cameras", "add --source NAME=URL")
    regions.check_sources(list(addresses))
    settings, _ = read_settings(query_flags, search)
    queries, _ = read_queries(query_arguments, on_error=common.LeftOut().add)
    queries = settings.applied(queries)
    with (
        nullcontext() if no_store else claimed(folder, host, port) as store_folder,
        Detector(model, identity=identity, **engine._asdict()) as detector,
    ):
        index = None
        if index_folder:
            index = Index(index_folder)
            index.check(detector)
        store = Store(store_folder, queries, given_may_change=folder is None)
        if store_folder and not folder:
            common.say(f"The store is {store_folder}")
        cameras = None
        if addresses:
            sink_for = partial(delivery.sink, regions, append=True)
            cameras = Cameras(detector, addresses, store, as_keywords(search.options), sink_for)
        service = Service(detector, store, search.options, Limits(queue=queue), cameras, index)
        with closing(service):
            serve(service, host, port, token, common.say)


def _addresses(sources: Sequence[str]) -> dict[str, str]:
    """From each NAME=URL."""
    addresses: dict[str, str] = {}
    for source in sources:
        name, _, address = source.partition("=")
        if not (name and address) or "://" in name or ("?" in name and "://" not in address):
            raise JnnError("a --source has no name", "write it as NAME=URL")
        name = canonical(name)
        if name in addresses:
            raise JnnError(f"two sources are named {name}", "give each its own name")
        addresses[name] = address
    return addresses
