"""The signatures of the finder's graphs: six of its networks, and five of its arithmetic."""

from jnn_deploy.bundle.manifest import Tensor
from jnn_deploy.geometry.rows import WIDTH
from jnn_deploy.methods.finder.spec import Limit, Shortcut, Trait
from jnn_deploy.models.base import Signature
from jnn_deploy.models.finder import agreement, proposal
from jnn_deploy.models.finder.verifier import CONTEXT, CROP, HUES

floats = Tensor.of
_LOGITS = floats("logits", "template row column", "templates", "rows", "columns")
_LIKENESS = floats("likeness", "crop example", "crops", "examples")
_PAIRS = [floats(f"pair_{of}", "pair", "pairs", dtype="int32") for of in ("crops", "examples")]


def networks(width: int, depth: int) -> dict[str, Signature]:
    cells = (CROP // 8) ** 2  # of a crop
    kernel = depth * proposal.SIDE**2 + 1  # the weights of a template, and its bias

    def picture(name: str, count: str, side: int, color: str) -> Tensor:
        channels = 4 if color == "rgb+mask" else 3
        shape = (count, side, side, channels)
        return Tensor(name, "uint8", shape, ("picture", "row", "column", color))

    def embedding(of: str, count: str) -> list[Tensor]:
        return [
            floats(f"{of}_fine", f"{of} cell feature", count, cells, 2 * width),
            floats(f"{of}_deep", f"{of} cell feature", count, cells // 4, 4 * width),
            floats(f"{of}_colour", f"{of} cell feature", count, cells, HUES + 3),
            floats(f"{of}_tone", f"{of} feature", count, 2),
        ]

    def cell_map(name: str, prefix: str = "") -> Tensor:
        shape = (1, depth, f"{prefix}rows", f"{prefix}columns")
        return floats(name, "frame channel row column", *shape)

    def templates(name: str) -> Tensor:
        return floats(name, "template weight", "templates", kernel)

    stencil = agreement.SHIFTS, agreement.SIDE * agreement.SEEN
    example = [
        *embedding("example", "queries"),
        floats("example_notes", "example cell feature", "queries", cells, 2 + CONTEXT),
        floats("example_stencil", "example part shift pixel", "queries", 2, *stencil),
    ]
    gist = floats("example_gist", "example feature", "queries", cells * width + HUES)
    colouring = floats("example_colouring", "example setting", "queries", 2)
    grey = floats("crop_grey", "crop row column", "crops", agreement.SEEN, agreement.SEEN)
    crop = [*embedding("crop", "crops"), grey]
    views = [
        picture(f"views{head}", "templates", proposal.SIDE * stride, "rgb+mask")
        for head, stride in enumerate(proposal.STRIDES)
    ]
    frames = floats("frames", "frame row column rgb", 1, "height", "width", 3, dtype="uint8")
    likeness = floats("likeness", "crop example", "crops", "queries")
    answers = floats("answers", "pair answer", "pairs", 9)
    return {
        "query": ([picture("example", "queries", CROP, "rgb+mask")], [*example, gist]),
        "template": (views, [templates("templates0"), templates("templates1")]),
        "frame": ([frames], [cell_map("cells0"), cell_map("cells1", "coarse_")]),
        "joint": ([cell_map("cells"), templates("templates")], [_LOGITS]),
        "crop": ([picture("crops", "crops", CROP, "rgb"), gist], [*crop, likeness]),
        "compare": ([*crop, *example, colouring, *_PAIRS], [answers]),
    }


def arithmetic() -> dict[str, Signature]:
    def table(name: str, count: str | int) -> Tensor:
        return floats(name, "row column", count, WIDTH)

    traits = floats("traits", "example trait", "examples", len(Trait))
    limits = floats("limits", "limit", len(Limit))
    shortcuts = floats("shortcuts", "shortcut", len(Shortcut))
    colouring = floats("example_colouring", "example setting", "examples", 2)
    ranks = floats("ranks", "rank", "ranks", dtype="int32")
    template_facts = floats("table", "template fact", "templates", 4)
    ground = floats("ground", "fact row column", 4, "rows", "columns")
    frame = floats("frame", "number", 1)
    slots = floats("slots", "slot", "slots", dtype="int32")
    chosen = floats("chosen", "crop slot", "crops", "slots")
    answers = floats("answers", "pair answer", "pairs", "answer")
    conf = floats("conf", "query", "queries")
    regions = floats("regions", "frame side", "frames", 4)
    windows = table("rows", "crops")
    return {
        "peaks": (
            [_LOGITS, template_facts, ground, frame, limits, ranks],
            [table("peaks", "ranks")],
        ),
        "shortlist": (
            [table("rows", "candidates"), traits, limits],
            [table("listed", "candidates")],
        ),
        "pairs": (
            [windows, _LIKENESS, slots, traits, limits, shortcuts, colouring],
            [*_PAIRS, chosen],
        ),
        "correct": (
            [windows, answers, chosen, traits, limits, shortcuts],
            [
                table("best", "crops"),
                table("things", "pairs"),
                table("unsettled", "crops"),
                table("settled", "pairs"),
            ],
        ),
        "judge": (
            [table("rows", "things"), table("others", "rivals"), conf, regions, limits],
            [table("found", "things")],
        ),
    }
