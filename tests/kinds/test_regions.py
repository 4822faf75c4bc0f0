"""The `regions` method around its real arithmetic, with networks whose right answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector, Query
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.host_ops import HostOps
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.imaging.inputs import ImageInput
from jnn_deploy.imaging.views import plan_views
from jnn_deploy.methods.regions import vocabulary
from tests.support.marks import Scene, mark

pytest.importorskip("transformers")
SIDE = 4  # the narrow model's regions, across and down
SHIFT = -0.8
SCALE = 10.0  # so a region's logit is 2 for its own noun, and -8 for every other


class Staged(OnnxRuntime):
    """Each region has its own cell as its box. It shows a noun, or is what any words describe."""

    def __init__(self, bundle):
        super().__init__(bundle, "fp32", 1)
        self.nouns = []  # of the first regions
        self.described = False
        self.last_box = None  # in place of that region's cell
        self.frames = []

    def run(self, role, feeds, one_core=False):
        if role == "text":
            return [np.eye(1, 32, dtype=np.float32)]
        if role != "frame":
            return super().run(role, feeds)
        self.frames.append(feeds["frames"][0])
        corners = np.array([(x, y) for y in range(SIDE) for x in range(SIDE)])
        boxes = np.hstack([corners, corners + 1]) / SIDE
        if self.last_box:
            boxes[-1] = self.last_box
        vectors = np.zeros((SIDE**2, 32))
        vectors[:, 0 if self.described else 1] = 1
        products = np.zeros((SIDE**2, len(vocabulary.nouns())))
        for region, noun in enumerate(self.nouns):
            products[region, vocabulary.nouns().index(noun)] = 1
        facts = [(SHIFT, SCALE, (each.max() + SHIFT) * SCALE) for each in products]
        return [np.float32(each) for each in (boxes, vectors, products, facts)]


@pytest.fixture
def staged(case):
    return Staged(open_bundle(case("kinds") / "det.json"))


@pytest.fixture
def kinds(staged):
    with Detector(CpuEngine(staged)) as detector:
        yield detector


def blank(width=128, height=128):
    return np.zeros((height, width, 3), np.uint8)


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("person", {"person", "woman", "boy"}),
        ("People", {"person", "woman", "boy"}),
        ("children", {"boy"}),
        ("an animal", {"cow", "owl", "tiger"}),
        ("any vehicles", {"bus", "canoe"}),
        ("furniture", {"sofa", "desk"}),
        ("food", {"banana", "pizza"}),
        ("fruit", {"banana"}),
        ("stuffed toy", set()),  # it is a noun of its own, and no phrase about "toy"
    ],
)
def test_a_general_noun_finds_what_is_of_its_kind_and_nothing_else(staged, kinds, words, wanted):
    staged.nouns = "person woman boy cow owl tiger bus canoe sofa desk banana pizza doll".split()
    found = kinds.detect(blank(), Query.described(words))
    columns, rows = (found.center // 32).astype(int).T
    assert {staged.nouns[region] for region in rows * SIDE + columns} == wanted


def test_the_other_words_of_a_phrase_still_matter(staged, kinds):
    staged.nouns = ["woman"]
    assert len(kinds.detect(blank(), Query.described("person in a hat"))) == 0


def test_every_member_of_a_general_noun_is_a_noun_or_an_entry():
    for general in vocabulary._general_nouns().values():
        for member in general.members:
            assert vocabulary.is_noun(member) or vocabulary.is_noun(f"({member})"), member


def test_a_crowd_with_more_boxes_than_the_graph_has_rows_is_reported_whole(staged, kinds):
    staged.described = True
    queries = [Query.described("disc", f"disc {number}") for number in range(70)]
    found = kinds.detect(blank(), queries)
    assert np.bincount(found.class_id).tolist() == [SIDE**2] * 70


def test_a_tiled_crowd_of_more_boxes_than_a_gpu_keeps_is_reported_whole(staged, kinds):
    staged.described = True
    queries = [Query.described("disc", f"disc {number}") for number in range(100)]
    alone = kinds.detect(blank(256, 256), queries[0], tile=128)
    found = kinds.detect(blank(256, 256), queries, tile=128)
    assert (len(found), found.warnings) == (100 * len(alone), ())
    assert len(found) > 4096


def test_where_a_full_table_cannot_be_seen_the_user_is_told(staged, kinds, monkeypatch):
    monkeypatch.setattr(HostOps, "is_full", lambda self, rows: False)  # as on a GPU
    staged.described = True
    queries = [Query.described("disc", f"disc {number}") for number in range(70)]
    assert "only the best are reported" in kinds.detect(blank(), queries).warnings[0]


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920), (2048, 1080), (640, 480)])
def test_a_frame_of_a_usual_shape_takes_one_run(staged, kinds, size):
    kinds.detect(blank(*size), Query.described("disc"))
    assert len(staged.frames) == 1


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((1536, 432), {}),
        ((432, 1536), {}),
        ((1536, 432), {"tile": 1400}),
        ((1536, 1536), {"roi": (0, 100, 1536, 532)}),
    ],
)
def test_a_long_frame_is_also_seen_in_parts_of_a_usual_shape(staged, kinds, size, options):
    staged.described = True
    found = kinds.detect(blank(*size), Query.described("disc"), **options)
    sides = found.xyxy[:, 2:] - found.xyxy[:, :2]  # a box has the shape of its view
    usual = found.xyxy[sides.max(1) < 2 * sides.min(1)]
    along = int(size[1] > size[0])
    assert usual[:, along].min() == 0
    assert usual[:, along + 2].max() == 1535


@pytest.mark.parametrize("length", [865, 1008, 1536, 5000])
def test_an_object_is_whole_in_a_tile_that_reports_it(length):
    spec = ImageInput("frames", ((768, 768),))
    _, *tiles = plan_views(((length, 432),), spec, None, None, by_shape=True)
    width = 324
    for left in range(length - width):
        owners = [each for each in tiles if each.owned[0] < left + width / 2 < each.owned[2]]
        assert any(each.crop[0] <= left <= each.crop[2] - width for each in owners)


def test_a_sliver_takes_a_bounded_number_of_runs(staged, kinds):
    kinds.detect(blank(20_000, 4), Query.described("disc"))
    assert len(staged.frames) <= 34


def test_an_example_in_a_long_photo_is_not_stretched_with_all_of_it(staged, kinds):
    photo = Image.new("RGB", (900, 100))
    photo.paste(mark("52").resize((100, 100)), (700, 0))
    kinds.encode(photo, box=(700, 0, 800, 100), match="kind")
    assert np.count_nonzero(staged.frames[0].any((0, 2))) >= 60  # columns of 128


@pytest.mark.parametrize("words", ["cat, dog", "man with no hat"])
def test_a_saved_query_with_a_list_or_a_negation_runs_with_a_warning(kinds, tmp_path, words):
    replace(Query.described("old"), words=(words,)).save(tmp_path / "old.jnnq")
    query = kinds.encode(tmp_path / "old.jnnq", name="renamed", conf=0.4)
    kinds.detect(blank(), query)
    assert query.words == (words,)
    (warning,) = query.warnings
    assert "--text" in warning


def test_a_query_from_a_long_photo_is_the_same_once_saved(staged, kinds, tmp_path):
    staged.nouns = ["cow"]
    photo = Scene((900, 100)).picture
    query = kinds.encode(photo, box=(0, 0, 50, 25), match="kind")
    query.save(tmp_path / "cow.jnnq")
    runs = len(staged.frames)
    loaded = kinds.encode(tmp_path / "cow.jnnq")
    assert kinds.most_like(loaded)[0][0] == "cow"
    assert (len(staged.frames), loaded.warnings) == (runs, ())


def test_cropping_is_advised_if_only_a_part_of_an_example_is_an_object(staged, kinds):
    photo = Scene((200, 150)).picture
    staged.last_box = (0.1, 0.2, 0.9, 0.8)  # all of the example, as it is shown to the model
    assert kinds.encode(photo, match="kind").warnings == ()
    staged.nouns = ["cow"]  # in a corner
    (warning,) = kinds.encode(photo, match="kind").warnings
    assert "crop" in warning
    assert kinds.encode(photo, box=(50, 50, 90, 90), match="kind").warnings == ()
