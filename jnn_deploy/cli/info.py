"""jnn-info."""

from pathlib import Path

import click

from jnn_deploy.cli import common


@click.command("jnn-info", cls=common.Command)
@click.argument("bundle", **common.MODEL, required=False)
def main(bundle: Path | None) -> None:
    """Show the devices and back ends here, why any is missing, and what a bundle holds."""
    from jnn_deploy.bundle import open_bundle
    from jnn_deploy.engines import info

    opened = open_bundle(bundle)
    common.print_table(["this machine", ""], list({**info.hardware(), **info.backends()}.items()))
    common.print_table([str(bundle or "the shipped model"), ""], info.contents(opened))
    for name in opened.manifest.files.keys() - {plan.file for plan in opened.manifest.plans}:
        opened.file(name)
