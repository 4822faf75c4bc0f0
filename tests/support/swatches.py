"""A kinds model whose right answers are known: its regions are 4x4 cells, and it sees colour."""

import io

import numpy as np
from PIL import Image

from jnn_deploy import Detector
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from tests.support import cases, hues

GREY = (128, 128, 128)
RED = (228, 128, 128)
SHIFT = -0.9
SCALE = 10.0


def vectors(colours):
    """RGB colours, as directions from grey."""
    made = np.zeros((len(colours), 32), np.float32)
    made[:, :3] = np.subtract(colours, 128)
    made[:, 3] = 20
    return made / np.linalg.norm(made, axis=1, keepdims=True)


def logit(colour):
    """Of a cell for any words, which all mean red. The weights are those of head.json."""
    cosine = (vectors([colour]) @ vectors([RED]).T).item()
    return 10 * np.tanh((1.981 * (cosine + SHIFT) * SCALE + 2.649) / 10)


def score(colour):
    return 1 / (1 + np.exp(-logit(colour)))


def tinted(green):
    """The more green, the less it is like red. At 50 it is under the threshold."""
    return (188, 128 + green, 128)


def picture(cells=None):
    """128 px on a side. `cells` has colours by column and row."""
    made = Image.new("RGB", (128, 128), GREY)
    for (column, row), colour in (cells or {}).items():
        made.paste(swatch(colour), box(column, row))
    return made


def swatch(colour):
    """Faintly striped, since an example may not be blank."""
    stripes = np.resize([2, -2], 32)[:, None, None]
    return Image.fromarray((np.full((32, 32, 3), colour) + stripes).astype(np.uint8))


def box(column, row):
    return (32 * column, 32 * row, 32 * column + 32, 32 * row + 32)


def frame(cells=None):
    return np.array(picture(cells))[..., ::-1].copy()


class Swatches(OnnxRuntime):
    def __init__(self, kinds_folder):
        super().__init__(open_bundle(kinds_folder / "det.json"), "fp32", 1)
        self.frames = 0
        count = len(self.asset("nouns").splitlines())
        directions = np.random.default_rng(0).normal(size=(count, 3))
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        self.nouns = vectors(128 + 80 * directions / lengths).T  # so a grey cell is no object

    def asset(self, what):
        if what != "vectors":
            return super().asset(what)
        content = io.BytesIO()
        np.savez(content, nouns=self.nouns, mean=np.zeros(32, np.float32))
        return content.getvalue()

    def run(self, role, feeds, one_core=False):
        if role == "text":
            return [vectors([RED])]
        if role != "frame":
            return super().run(role, feeds, one_core)
        self.frames += 1
        colours = feeds["frames"].reshape(4, 32, 4, 32, 3).mean((1, 3)).reshape(16, 3)
        boxes = np.float32([box(n % 4, n // 4) for n in range(16)]) / 128
        products = vectors(colours) @ self.nouns
        objectness = (products.max(1) + SHIFT) * SCALE
        facts = np.column_stack([np.full(16, SHIFT), np.full(16, SCALE), objectness])
        return [boxes, vectors(colours), products, facts.astype(np.float32)]


def detector(backend, judge=None):
    identity = CpuEngine(judge or hues.Hues())
    return Detector(cases.finder_engine(), kinds=CpuEngine(backend), identity=identity)
