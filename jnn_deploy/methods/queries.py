"""What a method reads of a query. `jnn_deploy.Query` has it all."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from PIL import Image

from jnn_deploy.imaging.views import Rect

BoxInPhoto = tuple[Image.Image, Rect]


class Embedding(NamedTuple):
    """What a model made of a boxed object in its photo. It is saved in place of that photo."""

    vector: tuple[float, ...]
    nouns: tuple[float, ...]  # its logit for each


Embeddings = dict[str, Embedding | None]  # by model; None if that did better without the photo


class QueryLike(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def match(self) -> str: ...

    @property
    def pictures(self) -> Sequence[Image.Image]:
        """In RGB."""

    @property
    def cutouts(self) -> Sequence[Image.Image]:
        """The same pictures, in RGBA where they have a mask."""

    @property
    def surroundings(self) -> Sequence[BoxInPhoto | None]:
        """Where each picture was cut from, if that is known."""

    @property
    def embeddings(self) -> Sequence[Embeddings]:
        """Of each picture. A method that looks at the surroundings adds its own."""

    @property
    def unlike(self) -> Sequence[Image.Image]:
        """Negative examples."""

    @property
    def unlike_embeddings(self) -> Sequence[Embeddings]:
        """Of each negative example in its photo, where a model has seen that."""

    @property
    def words(self) -> Sequence[str]: ...

    @property
    def rotation(self) -> float: ...

    @property
    def turns(self) -> int: ...

    @property
    def mirror(self) -> bool: ...

    @property
    def colour(self) -> str: ...

    @property
    def calibrated(self) -> bool:
        """Whether its scores are lowered if it matches the background set."""

    def refuse_unusable(self) -> None:
        """Raise if a picture is blank or too small."""

    def warn(self, message: str) -> None:
        """Tell its user of something that encoding it has shown."""
