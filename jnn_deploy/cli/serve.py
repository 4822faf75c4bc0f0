"""jnn-serve."""

from pathlib import Path
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import PATH, POSITIVE
from jnn_deploy.errors import require


@click.command("jnn-serve", cls=common.Command)
@common.model_option
@common.query_option(required=False)
@common.query_setting_options
@click.option("--store", type=PATH, help="A folder in which queries outlast the server.")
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
    from jnn_deploy.serve.app import Service
    from jnn_deploy.serve.guard import Limits
    from jnn_deploy.serve.run import read_token, serve
    from jnn_deploy.serve.store import Store

    token = read_token(token_file, host)
    options, settings, _ = take_search(given)
    known = Store(store, settings.applied(read_queries(queries)[0]))
    with Detector(model, **common.take(given, common.ENGINE)) as detector:
        serve(Service(detector, known, options, Limits(queue=queue)), host, port, token, common.say)
