"""How the finder's graphs are best built and run."""

from jnn_deploy.bundle.hints import Hints, Quantisation
from jnn_deploy.bundle.manifest import MAX_EXAMPLES
from jnn_deploy.geometry.suppression import MOST_KEPT
from jnn_deploy.methods.finder.spec import MOST_RIVALS, PEAKS, FinderSpec
from jnn_deploy.methods.ops import MAX_CROPS

# TensorRT tunes its plans for a 1080p frame with this many queries and candidates.
_USUAL_WIDTH = 1920
_USUAL_HEIGHT = 1088
_USUAL_QUERIES = 16
_USUAL_CROPS = 64


def finder_hints(spec: FinderSpec, roles: tuple[str, ...]) -> Hints:
    stride = spec.strides[0]
    max_width, max_height = spec.sheet
    sizes = len(spec.sizes)  # templates of one example at one angle
    usual_pairs = _USUAL_CROPS * MOST_RIVALS
    # A crop is scaled by its contrast, so a speck on a plain one gives huge activations.
    embedding = Quantisation(stems=True, head=True, outliers=True)
    return Hints(
        heavy_roles=("frame", "joint", *spec.embedders, "compare"),
        open_roles=roles,
        batched_roles=(*spec.embedders, "pairs", "compare"),
        sliding_role="joint",
        quantisation=Quantisation(stems=True, head=True),
        # In INT8 the comparison takes look-alikes for each other, so it stays in floats.
        quantisation_by_role={"compare": Quantisation(stems=True, floats=True)}
        | dict.fromkeys(spec.embedders, embedding),
        axes={
            "queries": (1, _USUAL_QUERIES, MAX_EXAMPLES),
            "examples": (1, _USUAL_QUERIES, MAX_EXAMPLES),
            "frames": (1, 1, 1024),
            "width": (32, _USUAL_WIDTH, max_width),
            "height": (32, _USUAL_HEIGHT, max_height),
            "columns": (2, _USUAL_WIDTH // stride, max_width // stride),
            "rows": (2, _USUAL_HEIGHT // stride, max_height // stride),
            "templates": (sizes, sizes * _USUAL_QUERIES, spec.templates_a_run),
            "candidates": (1, MOST_KEPT, MOST_KEPT),
            "crops": (1, _USUAL_CROPS, MAX_CROPS),
            "ranks": (1, PEAKS, PEAKS),
            "slots": (1, MOST_RIVALS, MOST_RIVALS),
            "pairs": (1, usual_pairs, MAX_CROPS * MOST_RIVALS),
            "answer": (6, 9, 9),
            "things": (1, 128, MOST_KEPT),
            "rivals": (1, 128, MOST_KEPT),
        },
        axes_by_role={
            "query": {"queries": (1, 1, 1)},
            "template": {"templates": (sizes, sizes, spec.templates_a_run)},
            # It takes the answers of all batches of crops at once.
            "correct": {
                "crops": (1, _USUAL_CROPS, MOST_KEPT),
                "pairs": (1, usual_pairs, MOST_KEPT * MOST_RIVALS),
            },
        },
    )
