"""jnn-serve."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import PATH, POSITIVE
from jnn_deploy.cli.events import Delivery, delivery_options, place_options
from jnn_deploy.errors import JnnError, require


@click.command("jnn-serve", cls=common.Command)
@common.model_option
@common.query_option(required=False)
@common.query_setting_options
@click.option("--store", type=PATH, help="A folder in which queries, places and events are kept.")
@click.option("--source", "sources", multiple=True, metavar="NAME=URL", help="A camera to watch.")
@place_options
@delivery_options
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--token-file", type=PATH, help="Requests must carry its text as a bearer token.")
@click.option("--queue", type=POSITIVE, default=16, show_default=True, help="More get a 503.")
@common.search_options
@common.engine_options
def main(
    model: Path | None,
    queries: tuple[str, ...],
    store: Path | None,
    sources: tuple[str, ...],
    host: str,
    port: int,
    token_file: Path | None,
    queue: int,
    **given: Any,
) -> None:
    """Serve a detector over HTTP, with a page to try it on. Search options are the defaults."""
    for module in ("fastapi", "uvicorn", "prometheus_client", "python_multipart"):
        require(module, "serve", "jnn-serve")
    from jnn_deploy.cli.queries import read_queries, take_search
    from jnn_deploy.detector import Detector
    from jnn_deploy.serve.cameras import Cameras
    from jnn_deploy.serve.guard import Limits
    from jnn_deploy.serve.run import read_token, serve
    from jnn_deploy.serve.service import Service
    from jnn_deploy.serve.store import Store

    token = read_token(token_file, host)
    delivery, addresses = Delivery.take(given), _addresses(sources)
    if (delivery.sends or delivery.places) and not addresses:
        raise JnnError("lines, zones and events are for cameras", "add --source NAME=URL")
    delivery.places.check_sources(list(addresses))
    options, settings, _ = take_search(given)
    known = Store(store, settings.applied(read_queries(queries)[0]))
    with Detector(model, **common.take(given, common.ENGINE)) as detector:
        cameras = None
        if addresses:
            sink_for = partial(delivery.sink, True)
            cameras = Cameras(detector, addresses, known, options, sink_for)
        with closing(Service(detector, known, options, Limits(queue=queue), cameras)) as service:
            serve(service, host, port, token, common.say)


def _addresses(sources: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, _, address in (source.partition("=") for source in sources):
        if not (name and address) or "://" in name:
            raise JnnError("a --source has no name", "write it as NAME=URL")
        if name in found:
            raise JnnError(f"two sources are named {name}", "give each its own name")
        found[name] = address
    return found
