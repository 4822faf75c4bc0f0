"""The tensors of the finder's six graphs."""

from jnn_deploy.bundle.manifest import Graph, Tensor
from jnn_deploy.models import agreement, scout
from jnn_deploy.models.finder import Finder
from jnn_deploy.models.verifier import CONTEXT, CROP, HUES


def finder_graphs(model: Finder, stem: str) -> dict[str, Graph]:
    width, depth = model.settings.width, model.scout.depth
    cells, kernel = (CROP // 8) ** 2, depth * scout.SIDE**2 + 1

    def floats(name: str, shape: tuple[int | str, ...], axes: str) -> Tensor:
        return Tensor(name, "float32", shape, tuple(axes.split()))

    def picture(name: str, count: str | int, side: int, color: str) -> Tensor:
        shape = (count, side, side, 3 + color.endswith("mask"))
        return Tensor(name, "uint8", shape, ("picture", "row", "column", color))

    def embedding(of: str, count: str) -> tuple[Tensor, ...]:
        return (
            floats(f"{of}_fine", (count, cells, 2 * width), f"{of} cell feature"),
            floats(f"{of}_deep", (count, cells // 4, 4 * width), f"{of} cell feature"),
            floats(f"{of}_colour", (count, cells, HUES + 3), f"{of} cell feature"),
            floats(f"{of}_tone", (count, 2), f"{of} feature"),
        )

    def cell_map(name: str, prefix: str = "") -> Tensor:
        shape = (1, depth, f"{prefix}rows", f"{prefix}columns")
        return floats(name, shape, "frame channel row column")

    def templates(name: str) -> Tensor:
        return floats(name, ("templates", kernel), "template weight")

    notes = floats("example_notes", ("queries", cells, 2 + CONTEXT), "example cell feature")
    gist = floats("example_gist", ("queries", cells * width + HUES), "example feature")
    stencil = floats("example_stencil", ("queries", 2, agreement.SIDE**2), "example part pixel")
    grey = floats("crop_grey", ("crops", agreement.SEEN, agreement.SEEN), "crop row column")
    example = *embedding("example", "queries"), notes, stencil
    crop = *embedding("crop", "crops"), grey
    views = [
        picture(f"views{head}", "templates", scout.SIDE * stride, "rgb+mask")
        for head, stride in enumerate(scout.STRIDES)
    ]
    frames = Tensor("frames", "uint8", (1, "height", "width", 3), ("frame", "row", "column", "rgb"))
    pairs = [Tensor(f"pair_{of}", "int32", ("pairs",), ("pair",)) for of in ("crops", "examples")]
    logits = floats("logits", ("templates", "rows", "columns"), "template row column")
    likeness = floats("likeness", ("crops", "queries"), "crop example")
    sides = {
        "query": ([picture("example", "queries", CROP, "rgb+mask")], [*example, gist]),
        "template": (views, [templates("templates0"), templates("templates1")]),
        "frame": ([frames], [cell_map("cells0"), cell_map("cells1", "coarse_")]),
        "joint": ([cell_map("cells"), templates("templates")], [logits]),
        "crop": ([picture("crops", "crops", CROP, "rgb"), gist], [*crop, likeness]),
        "compare": ([*crop, *example, *pairs], [floats("answers", ("pairs", 6), "pair answer")]),
    }
    return {
        role: Graph(stem + f".{role}.onnx".removeprefix(".frame"), tuple(given), tuple(made))
        for role, (given, made) in sides.items()
    }
