"""The models that users can give by name. Adding one takes a row."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jnn_deploy._support import cache

SHIPPED = Path(__file__).parents[1] / "shipped" / "det.json"


class NamedModel(NamedTuple):
    manifest: Callable[[], Path]
    match: str  # the queries that it is opened for
    hub: str | None = None  # where jnn-export fetches its weights, if it is not in the package
    needs: tuple[str, ...] = ()  # other models that those queries use, and that are fetched with it


MODELS = {
    "shipped": NamedModel(lambda: SHIPPED, "appearance"),
    "kinds": NamedModel(
        lambda: cache.model_folder("kinds") / "kinds.json", "kind", "google/owlvit-base-patch32"
    ),
    "identity": NamedModel(
        lambda: cache.model_folder("identity") / "identity.json",
        "instance",
        "facebook/dinov2-small",
        needs=("kinds",),
    ),
}


def name_of(path: Path | None) -> str | None:
    return next((name for name, model in MODELS.items() if model.manifest() == path), None)


def reference_to(manifest: Path) -> str | None:
    """How results name a bundle, so that it can be opened again. The shipped one goes unsaid."""
    if manifest == SHIPPED:
        return None
    return name_of(manifest) or str(manifest.absolute())
