"""The finder as the run time knows it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from jnn_deploy.bundle.hints import Hints
from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.imaging.views import Rect, region_of
from jnn_deploy.methods.base import Cache, Job, Method, Runner, read_spec
from jnn_deploy.methods.finder import advice, atlas, background, bank, probing, refining
from jnn_deploy.methods.finder.bank import Bank, Looks
from jnn_deploy.methods.finder.hints import finder_hints
from jnn_deploy.methods.finder.search import Cascade
from jnn_deploy.methods.finder.spec import FILL, FinderSpec
from jnn_deploy.methods.ops import A, Ops
from jnn_deploy.methods.queries import QueryLike
from jnn_deploy.options.search import Search

_CALIBRATION_SIDE = 640  # pixels: a larger frame is shrunk before it calibrates INT8


class FinderMethod(Method[Bank]):
    """It has every capability of `methods/capabilities.py`."""

    supported_options = frozenset(
        "rotation unlike turns mirror colour min_size refine search_every count".split()
    )
    search_every = 0.5
    exclusive_by_default = True
    follows = True
    resizes = False

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.spec = read_spec(manifest, FinderSpec)

    def default_hints(self) -> Hints:
        return finder_hints(self.spec, self.manifest.roles)

    def sizes(self, role: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        sizes = super().sizes(role, shapes)
        fine_stride, coarse_stride = self.spec.strides
        for cells, pixels in (("rows", "height"), ("columns", "width")):
            if pixels in sizes:
                sizes[cells] = sizes[pixels] // fine_stride
                sizes[f"coarse_{cells}"] = sizes[pixels] // coarse_stride
        if role == "pairs":
            sizes["pairs"] = sizes["crops"] * sizes["slots"]
        return sizes

    def encode(self, engine: Runner, query: QueryLike) -> list[Cache]:
        query.refuse_unusable()
        compare_inputs = self.manifest.graphs["compare"].inputs
        weighs_colour = any("colouring" in tensor.name for tensor in compare_inputs)
        if query.colour == "same" and not weighs_colour:
            raise JnnError("this bundle cannot honour colour='same'", "export its checkpoint again")
        looks = Looks(query.rotation, query.turns, query.mirror, query.colour)
        caches = []
        for number, picture in enumerate((*query.cutouts, *query.unlike)):
            unlike = number >= len(query.pictures)
            variants = [
                bank.encode(engine, self.spec, picture, looks, number, variant, unlike)
                for variant in looks.variants
            ]
            if query.calibrated and not unlike:
                is_distinctive = background.calibrate(engine, self.spec, variants)
                if not is_distinctive:
                    query.warn(
                        f"An example of {query.name} looks like ordinary background, so it may "
                        "find little, or wrong objects. Give a sharper or more distinctive picture."
                    )
            caches += variants
        return caches

    def encode_picture(self, engine: Runner, picture: Image.Image) -> Cache:
        return bank.encode(engine, self.spec, picture, Looks())

    def bind(self, engine: Runner, queries: Sequence[Sequence[Cache]]) -> Bank:
        return bank.stack(engine, self.spec, queries)

    def search(self, ops: Ops[A], bound: Bank, job: Job) -> list[A]:
        cascade = Cascade(ops, self.spec, bound, job)
        return [cascade.search(frame) for frame in range(len(ops.sizes))]

    def forward(self, engine: Runner, frames: Pixels, bound: Bank) -> Floats:
        return np.stack([probing.forward(engine, self.spec, frame, bound) for frame in frames])

    def expected(self, bound: Bank, rows: Rows, regions: NDArray[np.integer]) -> Rows:
        examples = bound.example_of(rows)
        region_corners = regions[rows[:, row.FRAME].astype(int), :2]
        windows = rows.copy()
        poses = windows[:, row.POSE]  # a view
        poses[:, :2] -= region_corners
        poses[:, 2:4] /= bound.traits[examples, FILL]
        windows[:, row.EXAMPLE] = examples
        windows[:, row.LOGIT] = 0
        return windows

    def follow(self, ops: Ops[A], bound: Bank, job: Job) -> list[A]:
        cascade = Cascade(ops, self.spec, bound, job)
        return [cascade.verify_finely(cast(A, job.expected))]

    def refined(self, bound: Bank, rows: Rows, frame: HostFrame, search: Search) -> Rows:
        iou = self.manifest.iou if search.iou is None else search.iou
        return refining.refined(rows, frame, bound, search, iou)

    def feature_map(self, engine: Runner, pixels: Pixels) -> Floats:
        (fine_cells,) = engine.run("frame", {"frames": pixels[None]})["cells0"]
        return fine_cells.transpose(1, 2, 0)

    def within(self, bound: Bank, search: Search, size: tuple[int, int], part: Rect) -> Search:
        min_size = atlas.min_object_size(self.spec, size, search, bound.smallest)
        return replace(search, roi=part, min_size=min_size)

    def warnings(
        self, bound: Bank, names: Sequence[str], search: Search, size: tuple[int, int]
    ) -> list[str]:
        min_size = atlas.min_object_size(self.spec, size, search, bound.smallest)
        warnings = advice.no_room(region_of(search.roi, *size), min_size)
        if not search.min_size:
            warnings += advice.too_small(bound, names, min_size)
            warnings += advice.raised_least_size(size, min_size, self.spec.least_size)
        return warnings

    def exercise(self, engine: Runner, frame: Image.Image, bound: Bank) -> None:
        if max(frame.size) > _CALIBRATION_SIDE:
            frame = ImageOps.contain(frame, (_CALIBRATION_SIDE, _CALIBRATION_SIDE))
        job = Job(Search(color="rgb"), conf=np.ones(1, np.float32), iou=0.5, thorough=True)
        engine.search([np.asarray(frame)], bound, job)
        # A plain frame has no candidates, so the verifier is run on fixed crops as well.
        self.forward(engine, prepare(frame, self.manifest.frame_input)[None], bound)

    def arithmetic_inputs(self) -> dict[str, dict[str, NDArray[np.generic]]]:
        return probing.arithmetic_inputs()
