"""The file of a saved query: an archive with an index and a PNG for each picture."""

import io
from typing import Annotated, NamedTuple

import msgspec
from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy.bundle import archive
from jnn_deploy.imaging.images import decode_image, to_picture
from jnn_deploy.imaging.views import Rect
from jnn_deploy.methods.queries import Embedding, Embeddings
from jnn_deploy.options.query import QueryOptions
from jnn_deploy.query.examples import Surroundings, check_examples


class SavedQuery(NamedTuple):
    name: str
    conf: float | None
    options: QueryOptions
    pictures: tuple[Image.Image, ...]
    masks: tuple[Image.Image | None, ...]
    unlike: tuple[Image.Image, ...]
    surroundings: tuple[Surroundings | None, ...]
    embeddings: tuple[Embeddings, ...]


_Number = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class _Embedding(msgspec.Struct):
    vector: tuple[_Number, ...]
    nouns: tuple[_Number, ...]


class _Index(archive.Header):
    """Pictures are given by the names of their members. Older formats lack the later fields."""

    name: str
    conf: float | None
    pictures: list[str]
    masks: list[str | None] = msgspec.field(default_factory=list)
    unlike: list[str] = msgspec.field(default_factory=list)
    rotation: float = 0.0
    match: str = "appearance"
    words: list[str] = msgspec.field(default_factory=list)
    turns: int = 1
    mirror: bool = False
    colour: str = "similar"
    surroundings: list[tuple[str, Rect] | None] = msgspec.field(default_factory=list)
    embeddings: list[dict[str, _Embedding]] = msgspec.field(default_factory=list)  # by model


def write_query(path: PathLike, query: SavedQuery) -> None:
    members: dict[str, bytes] = {}

    def add(prefix: str, number: int, picture: Image.Image) -> str:
        member = f"{prefix}{number}.png"
        members[member] = archive.png(picture)
        return member

    index = _Index(
        format=archive.FORMAT,
        kind="query",
        name=query.name,
        conf=None if query.conf is None else float(query.conf),
        pictures=[add("", n, picture) for n, picture in enumerate(query.pictures)],
        masks=[add("mask", n, mask) if mask else None for n, mask in enumerate(query.masks)],
        unlike=[add("unlike", n, picture) for n, picture in enumerate(query.unlike)],
        rotation=query.options.rotation,
        match=query.options.match,
        words=list(query.options.words),
        turns=query.options.turns,
        mirror=query.options.mirror,
        colour=query.options.colour,
        surroundings=[
            (add("surroundings", n, around.photo), around.box) if around else None
            for n, around in enumerate(query.surroundings)
        ],
        embeddings=[
            {model: _Embedding(each.vector, each.nouns) for model, each in by_model.items() if each}
            for by_model in query.embeddings
        ],
    )
    archive.save(path, index, members.items())


def read_query(path: PathLike) -> SavedQuery:
    with archive.opened(path, "query", _Index) as (index, members):
        # Before any picture is decoded, so that a file cannot ask for unbounded work.
        examples = len(index.pictures) + len(index.unlike) + len(index.words)
        check_examples(max(examples, len(index.masks), len(index.surroundings)))

        def picture(member: str) -> Image.Image:
            return to_picture(decode_image(io.BytesIO(members.read(member)), str(path)))

        options = QueryOptions(
            rotation=index.rotation,
            match="instance" if index.match == "both" else index.match,  # format 3 could say both
            words=tuple(index.words),
            turns=index.turns,
            mirror=index.mirror,
            colour=index.colour,
        )
        return SavedQuery(
            name=index.name,
            conf=index.conf,
            options=options,
            pictures=tuple(picture(member) for member in index.pictures),
            masks=tuple(picture(member).convert("L") if member else None for member in index.masks),
            unlike=tuple(picture(member) for member in index.unlike),
            surroundings=tuple(
                Surroundings(photo=picture(entry[0]), box=entry[1]) if entry else None
                for entry in index.surroundings
            ),
            embeddings=tuple(
                {model: Embedding(each.vector, each.nouns) for model, each in by_model.items()}
                for by_model in index.embeddings
            ),
        )
