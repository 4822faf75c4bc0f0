"""Eight networks that the package knows nothing of, against their own forward."""

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from jnn_deploy import Detector, JnnError, Query, Recognizer, export_model
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.torch_operators import OPERATORS
from jnn_deploy.export.exporting import Export, export
from jnn_deploy.export.own import parity
from jnn_deploy.export.own.outputs import Predictions
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.split import batching, folding, joints, kernels, normalising, stacking, tiling
from jnn_deploy.split.values import Branch, branch
from tests.models.test_capturable import forbidden_in
from tests.support import engines, narrow_owl, own_nets, published
from tests.support.commands import ROOT
from tests.support.own_nets import NETWORKS, SIZE, seeded, sizes

SAMPLES = ROOT / "examples" / "samples"
FRAMES = [Image.open(SAMPLES / name).convert("RGB") for name in ("scene.png", "board.jpg")]
QUERIES = [Image.open(SAMPLES / name).convert("RGB") for name in ("box.png", "capacitor.png")]
QUERIES.append(FRAMES[1].crop((40, 30, 200, 120)))


def assert_as_its_forward(engine, model, size, query_size, **normal):
    boxes, scores = own_nets.forward_on(model, FRAMES, QUERIES, size, query_size, **normal)
    prepared = np.stack([prepare(frame, engine.manifest.frame_input) for frame in FRAMES])
    got_boxes, got_scores = own_nets.engine_on(engine, prepared, QUERIES)
    np.testing.assert_allclose(got_boxes, boxes, atol=0.05)
    np.testing.assert_allclose(got_scores, scores, atol=1e-4)
    for axis in (0, 1):  # or the comparison would show nothing
        assert np.ptp(scores, axis=axis).max() > 1e-3


def manifest_of(case, name):
    return next(path for path in case(name).glob("*.json"))


@pytest.mark.parametrize("engine", [*engines.EVERY, "winograd"])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_engine_gives_what_forward_gives(name, engine, case, request):
    model = seeded(NETWORKS[name])
    opened = engines.opened(engine, manifest_of(case, name), request)
    assert_as_its_forward(opened, model, **sizes(model))


def greedy_nms(boxes, scores, conf, iou):
    def area(box):
        return max(0, box[2] - box[0]) * max(0, box[3] - box[1])

    def overlap(a, b):
        shared = area([*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:])])
        return shared / (area(a) + area(b) - shared)

    kept = []
    for index in np.argsort(-scores):
        if scores[index] > conf and all(overlap(boxes[index], boxes[k]) < iou for k in kept):
            kept.append(index)
    return boxes[kept], scores[kept]


@pytest.mark.parametrize("engine", engines.EVERY)
def test_detections_are_its_boxes_in_frame_pixels_after_nms(engine, case, request):
    model = seeded(own_nets.Tiled)
    boxes, scores = own_nets.forward_on(model, FRAMES, QUERIES, **sizes(model))
    conf = float(np.quantile(scores, 0.6))
    queries = [Query(str(n), (picture,)) for n, picture in enumerate(QUERIES)]
    with Detector(engines.opened(engine, manifest_of(case, "Tiled"), request)) as detector:
        results = detector.detect_batch(FRAMES, queries, conf, 0.3, exclusive=False)
    assert sum(map(len, results)) > 10
    for frame, found, frame_boxes, frame_scores in zip(FRAMES, results, boxes, scores, strict=True):
        limit = np.tile(frame.size, 2)
        scaled = np.clip(frame_boxes * limit / np.tile(SIZE, 2), 0, limit - 1)
        for number in range(len(QUERIES)):
            wanted = greedy_nms(scaled[number], frame_scores[number], conf, 0.3)
            own = found[found.class_id == number]
            np.testing.assert_allclose(own.xyxy, wanted[0], atol=0.05)
            np.testing.assert_allclose(own.confidence, wanted[1], atol=1e-4)


def test_a_recognizer_scores_a_gallery(case):
    model = seeded(own_nets.Stacked)
    _, scores = own_nets.forward_on(model, FRAMES[:1], QUERIES, **sizes(model))
    gallery = [Query(str(n), (picture,)) for n, picture in enumerate(QUERIES)]
    with Recognizer(case("Stacked") / "rec.json", "onnxruntime", "fp32", "cpu") as recognizer:
        np.testing.assert_allclose(recognizer.score(FRAMES[0], gallery), scores.ravel(), atol=1e-5)


def match_graph(case, name):
    return onnx.load(open_bundle(manifest_of(case, name)).graph_file("match")).graph


@pytest.mark.parametrize("name", NETWORKS)
def test_frames_and_queries_are_batched_and_every_kernel_is_a_constant(name, case):
    graph = match_graph(case, name)
    assert {value.type.tensor_type.shape.dim[0].dim_param for value in graph.input} == {
        "frames",
        "queries",
    }
    constants = {tensor.name for tensor in graph.initializer}
    assert all(node.input[1] in constants for node in graph.node if node.op_type == "Conv")
    assert "BatchNormalization" not in {node.op_type for node in graph.node}


def conv_flop(inputs, outputs, kernel=3, cells=8 * 12):
    return 2 * inputs * outputs * kernel**2 * cells


@pytest.mark.parametrize(
    ("name", "pair_flop", "cached_numbers"),
    [
        # Of both joints, only the second one's part for the first one's output is left.
        ("Joints", conv_flop(24, 24) + conv_flop(24, 5, 1), 2 * 24 * 8 * 12),
        # The linear layer's parts for the difference and the product, and the last layer.
        ("Stacked", 2 * (64 * 16 + 16), 32 + 16),
        # A vector for each of the nine taps, spread by two small products.
        ("Tiled", 2 * 24 * (8 * 3 * 3 + 8 * 12 * 3) + conv_flop(24, 5, 1), 24 * 9),
        ("SiamRpn", conv_flop(16, 5, cells=8 * 14), 5 * 16 * 9),
    ],
)
def test_only_what_needs_both_pictures_is_left_in_the_joint(name, pair_flop, cached_numbers, case):
    manifest = open_bundle(manifest_of(case, name)).manifest
    assert manifest.graphs["match"].gflop == pytest.approx(pair_flop / 1e9, abs=1e-6)
    assert manifest.cache_bytes == 4 * cached_numbers


def test_keys_and_values_are_cached(case):
    cached = open_bundle(manifest_of(case, "CrossAttention")).manifest.graphs["query"].outputs
    assert [tensor.count() for tensor in cached] == [16 * 16] * 4  # two layers, 16 tokens of 16


@pytest.mark.parametrize("name", NETWORKS)
def test_export_tells_the_split_and_only_one_stream_is_told_that_little_is_cached(name, case):
    told = (case(name) / "told.txt").read_text()
    for words in ("once a query", "once a frame", "once a pair", "kB a query", "own forward"):
        assert words in told
    assert ("little can be cached" in told) == (name == "OneStream")


@pytest.mark.parametrize("name", NETWORKS)
def test_torch_could_capture_its_graphs(name, case, request):
    engine = engines.opened("torch", manifest_of(case, name), request)
    for role in ("frame", "match"):
        inputs = [
            torch.ones(
                tensor.sized({"frames": 2, "queries": 3}), dtype=getattr(torch, tensor.dtype)
            )
            for tensor in engine.manifest.graphs[role].inputs
        ]
        assert not forbidden_in(engine.backend._graphs[role], *inputs)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("SiamRpn", "Depthwise") else pytest.param(name, marks=pytest.mark.slow)
        for name in NETWORKS
    ],
)
def test_tensorrt_builds_it(name, case, tmp_path, rtx):
    bundle = export(manifest_of(case, name), Export(tmp_path, trt=True))
    assert [(plan.graph, plan.precision) for plan in bundle.plans()] == [
        (role, "fp16") for role in ("query", "frame", "match")
    ]


def _swapped_parts(original):
    def by_branch(concat):
        return [(parts, features[::-1]) for parts, features in original(concat)]

    return by_branch


def _parts_reversed(original):
    return lambda op, node, axis, parts: original(op, node, axis, parts[::-1])


def _shifted_taps(original):
    return lambda conv: [taps._replace(pad_before=0) for taps in original(conv)]


def _mixed_up_pairs(original):
    def on_grid(self, value, sizes):
        grid = original(self, value, sizes)
        return (
            self.op.Slice(grid, [-1], [-99], [1], [-1]) if branch(value) == Branch.QUERY else grid
        )

    return on_grid


def _doubled(original):
    return lambda op, node: op.Mul(original(op, node), 2.0)


@pytest.mark.parametrize(
    ("name", "owner", "member", "broken"),
    [
        ("Joints", joints, "_by_branch", _swapped_parts),
        ("Stacked", stacking, "_on_pieces", _parts_reversed),
        ("Tiled", tiling, "taps_of", _shifted_taps),
        ("SiamRpn", kernels, "_as_product", _doubled),
        ("Depthwise", batching.BatchingCopier, "_on_grid", _mixed_up_pairs),
        ("Tiled", folding, "array", lambda array: lambda value: array(value) * np.float32(0.9)),
        ("Tiled", normalising._RULES, "BatchNormalization", _doubled),
    ],
    ids=["joints", "stacking", "tiling", "kernels", "batching", "folding", "normalising"],
)
def test_a_broken_pass_fails_the_export(name, owner, member, broken, monkeypatch, tmp_path):
    if isinstance(owner, dict):
        monkeypatch.setitem(owner, member, broken(owner[member]))
    else:
        monkeypatch.setattr(owner, member, broken(getattr(owner, member)))
    model = seeded(NETWORKS[name])
    with pytest.raises(JnnError, match="differ from the model's own forward"):
        export_model(model, **sizes(model), out=tmp_path, trt=False)
    assert list(tmp_path.iterdir()) == []


class Recurrent(own_nets.Tiled):
    def __init__(self):
        super().__init__()
        self.rows = torch.nn.GRU(16, 5, batch_first=True)

    def forward(self, frame, query):
        x = self.stem(frame) * self.query_stem(query).mean((2, 3), keepdim=True)
        cells, _ = self.rows(x.flatten(2).transpose(1, 2))
        return own_nets.decoded(cells.transpose(1, 2).unflatten(2, (8, 12)))


@pytest.mark.filterwarnings("ignore")
def test_an_operator_with_no_batched_form_runs_pair_by_pair(tmp_path, request):
    model, told = seeded(Recurrent), []
    pictures = torch.zeros(1, 3, 64, 96), torch.zeros(1, 3, 32, 32)
    torch.onnx.export(
        model, pictures, tmp_path / "m.onnx", input_names=["frame", "query"], dynamo=False
    )
    path = export_model(tmp_path / "m.onnx", out=tmp_path, trt=False, say=told.append)
    assert "The match graph takes one picture at a time, because its GRU" in "\n".join(told)
    counts = []
    for engine in ("onnxruntime", "host"):
        opened = engines.opened(engine, path, request)
        assert_as_its_forward(opened, model, **sizes(model))
        queries = [Query(str(n), (picture,)) for n, picture in enumerate(QUERIES)]
        counts.append([len(each) for each in Detector(opened).detect_batch(FRAMES, queries, 0.1)])
    assert counts[0] == counts[1] != [0, 0]
    with pytest.raises(JnnError, match="torch does not run this model's GRU"):
        Detector(path, "torch", device="cpu")


class StackedTransformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 16, 16, 16)
        self.layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, frame, query):
        tokens = self.patches(torch.cat([frame, query])).flatten(2).transpose(1, 2)
        first, second = self.layer(tokens).mean(1).chunk(2)
        return (first - second).abs().mean(1).tanh()


def test_a_stacked_batch_is_taken_apart_through_attention(tmp_path, request):
    model = seeded(StackedTransformer)
    path = export_model(model, SIZE, SIZE, tmp_path, trt=False)
    engine = engines.opened("onnxruntime", path, request)
    assert_as_its_forward(engine, model, SIZE, SIZE)
    assert (engine.manifest.graphs["match"].gflop, engine.manifest.cache_bytes) == (0, 4 * 16)


class MaskedAttention(torch.nn.Module):
    def __init__(self, masks_a_whole_row):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 16, 16, 16)
        count = SIZE[0] * SIZE[1] // 16**2
        self.mask = torch.full((count, count), -torch.inf).triu(0 if masks_a_whole_row else 1)

    def embed(self, picture):
        tokens = self.patches(picture).flatten(2).transpose(1, 2)[:, None]
        weights = (tokens @ tokens.mT + self.mask).softmax(-1)
        return (torch.where(weights.isnan(), 0.0, weights) @ tokens).mean((1, 2))

    def forward(self, frame, query):
        return (self.embed(frame) - self.embed(query)).abs().mean(1).tanh()


@pytest.mark.parametrize("masks_a_whole_row", [False, True])
def test_attention_keeps_its_nan_guard_only_if_it_needs_it(masks_a_whole_row, tmp_path, request):
    model = seeded(lambda: MaskedAttention(masks_a_whole_row))
    path = export_model(model, SIZE, SIZE, tmp_path, trt=False)
    assert_as_its_forward(engines.opened("onnxruntime", path, request), model, SIZE, SIZE)
    operators = {node.op_type for node in onnx.load(path.with_suffix(".onnx")).graph.node}
    assert ("IsNaN" in operators) == masks_a_whole_row


@pytest.mark.parametrize("level", [1e-7, 0.5, 1.0])
def test_parity_compares_ranked_boxes_however_alike_their_scores(level):
    boxes = np.random.default_rng(0).uniform(0, 50, (2, 3, 5, 4))
    scores = np.full((2, 3, 5), level) * (1 - np.arange(5) / 100 * (level < 1))
    reordered = Predictions(boxes[:, :, ::-1], scores[:, :, ::-1])
    assert parity._errors(reordered, Predictions(boxes, scores), SIZE, ranked=True) == (0, 0)
    assert (
        parity._errors(Predictions(boxes + 90, scores), Predictions(boxes, scores), SIZE, True)[0]
        > 40
    )


class Awkward(own_nets.Tiled):
    """A shift that widens one channel, an empty slice, and padding that wraps or reflects."""

    def __init__(self):
        super().__init__()
        self.narrow = torch.nn.Conv2d(16, 1, 3, padding=1, padding_mode="circular")
        self.shift = torch.nn.Parameter(torch.randn(1, 24, 1, 1))

    def forward(self, frame, query):
        x = self.stem(frame) * self.query_stem(query).mean((2, 3), keepdim=True)
        cells = (self.narrow(x) + self.shift).flatten(2)
        cells = torch.cat([x[:, :0].flatten(2), cells], 1)
        cells = torch.nn.functional.pad(cells, (2, 0), "reflect")[..., :-2]
        return own_nets.decoded(self.head(cells.unflatten(2, (8, 12))))


def test_awkward_operators(tmp_path, request):
    model = seeded(Awkward)
    path = export_model(model, **sizes(model), out=tmp_path, trt=False)
    for engine in ("onnxruntime", "torch"):
        assert_as_its_forward(engines.opened(engine, path, request), model, **sizes(model))


def test_torch_is_refused_where_it_computes_an_operator_in_another_way(case, monkeypatch):
    monkeypatch.setitem(OPERATORS, "LeakyRelu", lambda x, alpha: x.relu())
    with pytest.raises(JnnError, match="torch fails on this model"):
        Detector(manifest_of(case, "Tiled"), "torch", device="cpu")


def narrow_wrappers(folder):
    transformers = pytest.importorskip("transformers")
    owl = transformers.OwlViTForObjectDetection.from_pretrained(narrow_owl.write(folder))
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.2
    )
    dino = seeded(lambda: transformers.Dinov2Model(config))
    return {"owl": (published.OwlWithPicture(owl), 128), "dino": (published.SiameseDino(dino), 56)}


@pytest.mark.parametrize("name", ["owl", "dino"])
def test_transformers_backbones_stay_out_of_the_joint(name, tmp_path, request):
    model, side = narrow_wrappers(tmp_path / "owl")[name]
    square = {"size": (side, side), "query_size": (side, side)}
    path = export_model(model.eval(), **square, out=tmp_path, trt=False, **published.CLIP)
    engine = engines.opened("onnxruntime", path, request)
    assert_as_its_forward(engine, model, **square, **published.CLIP)
    operators = {node.op_type for node in onnx.load(path.with_suffix(".match.onnx")).graph.node}
    assert not operators & {"Conv", "Softmax", "LayerNormalization", "Gemm"}
