"""The finder's geometry, kernels and losses against values worked out another way."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jnn_deploy.bundle import open_bundle
from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.pyramid import PANEL, Pyramid
from jnn_deploy.cuda.resize import SOURCE, source_record
from jnn_deploy.geometry import poses, rows
from jnn_deploy.imaging.frames import GpuFrame
from jnn_deploy.imaging.octaves import Atlas, Octaves, Panel
from jnn_deploy.methods import method_of
from jnn_deploy.methods.finder.atlas import plan_passes
from jnn_deploy.models.finder import proposal
from jnn_deploy.training.finder_loss import verifier_loss
from jnn_deploy.training.proposal_loss import proposal_loss
from jnn_deploy.training.ranking_loss import ranking_loss
from tests.support import plain
from tests.support.marks import Scene

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SPEC = method_of(open_bundle().manifest).spec
lengths = st.floats(4, 90)
a_pose = st.tuples(lengths, lengths, lengths, lengths, st.floats(-3.1, 3.1)).map(np.float32)


def test_a_quarter_turn_takes_the_top_left_corner_to_the_bottom_left():
    corners = poses.corners(np.float32([10, 20, 8, 4, math.pi / 2]))
    np.testing.assert_allclose(corners, [[8, 24], [8, 16], [12, 16], [12, 24]], atol=1e-5)


@seeded
@given(a_pose, a_pose)
def test_poses_round_trip_and_parallel_ones_overlap_as_boxes_do(a, b):
    np.testing.assert_allclose(poses.from_corners(poses.corners(a)), a, atol=1e-3)
    back = poses.moved(a, poses.steps_between(a, b))
    np.testing.assert_allclose(poses.corners(back), poses.corners(b), atol=1e-2)
    a[4] = 0
    b[4] = math.pi / 2
    wanted = plain.iou(*(poses.upright_boxes(each) for each in (a, b)))
    assert poses.overlap(a, b) == pytest.approx(wanted, abs=1e-4)


@seeded
@given(
    st.integers(64, 8000),
    st.integers(64, 5000),
    st.floats(16, 60),
    st.floats(0, 0.98),
    st.floats(0, 0.98),
)
def test_each_level_owns_a_point_once_on_sheets_of_bounded_size(width, height, least, fx, fy):
    owners = {}
    for sheet, _ in plan_passes(SPEC, width, height, least, None):
        assert max(sheet.size) <= 2048
        assert sheet.size[0] % 16 == sheet.size[1] % 16 == 0
        for panel in sheet.panels:
            at = (np.array([fx * width, fy * height]) / 2**panel.octave - panel[1:3]) / panel.step
            at += panel.box[:2]
            inside = (at >= panel.owned[:2]).all() and (at < panel.owned[2:]).all()
            zoom = round(math.log2(panel.step) + panel.octave, 3)
            owners[zoom] = owners.get(zoom, 0) + inside
    assert set(owners.values()) == {1}
    assert 76 * 1.2 * 2 ** max(owners) > max(width, height)


@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_a_crop_is_the_turned_pixels(color):
    pixels = np.random.default_rng(0).integers(0, 256, (61, 83, 3), np.uint8)
    given = pixels if color == "rgb" else pixels[..., ::-1].copy()
    octaves = Octaves(given, color, (0, 0, 83, 61))
    whole = Panel(0, 0, 0, 1, (0, 0, 83, 61), (0, 0, 83, 61))
    np.testing.assert_array_equal(octaves.atlas(Atlas((83, 61), (whole,))), pixels)
    crop = octaves.crop(np.float32([40, 30, 20, 10, math.pi / 2]), (20, 10))
    np.testing.assert_allclose(crop, np.rot90(pixels[20:40, 35:45], -1), atol=1)


@pytest.mark.parametrize("least", [24, 17, 35])
def test_the_kernels_sheets_and_crops_are_pillows(gpu, least):
    scene = Scene((231, 149))
    scene.put("word", (100, 70), 150, 20)
    region = (3, 2, 230, 149)
    arena = Arena(gpu, gpu.stream())
    frame = GpuFrame.of(arena.upload(scene.pixels), "bgr")
    pyramid = Pyramid(arena, frame.shape, region)
    octaves = Octaves(scene.pixels, "bgr", region)
    source = arena.upload(np.array([source_record(frame)], SOURCE))
    pyramid.queue(source)
    for sheet, _ in plan_passes(SPEC, 227, 147, least, None):
        drawn = arena.empty((1, *sheet.size[::-1], 3), "u1")
        panels = arena.upload(np.array(list(sheet.panels), PANEL))
        pyramid.queue_atlas(panels, drawn)
        np.testing.assert_allclose(
            drawn.download(gpu, arena.stream)[0], octaves.atlas(sheet), atol=2
        )
    windows = np.float32([[90, 60, 40, 25, 0.4], [10, 140, 200, 260, -2.5], [120, 70, 500, 90, 1]])
    spots = np.zeros((3, rows.WIDTH), np.float32)
    crops = arena.empty((3, 80, 80, 3), "u1")
    spots[:, rows.POSE] = windows
    held = arena.upload(spots)  # the work is lazy, so its buffers must outlive this line
    pyramid.queue_crops(held, 0, 1.0, crops)
    wanted = [octaves.crop(window, (80, 80)) for window in windows]
    np.testing.assert_allclose(crops.download(gpu, arena.stream), wanted, atol=2)


def test_the_joint_as_a_product_is_the_convolution():
    generator = torch.Generator().manual_seed(0)
    cells = torch.rand(1, 6, 7, 9, generator=generator)
    templates = torch.rand(4, 151, generator=generator)
    torch.testing.assert_close(
        proposal.slide_by_rows(cells, templates), proposal.slide(cells, templates)
    )


def test_the_proposal_loss():
    """A thing on the centre of cell (1, 1) of 5x5. Nine cells are near it, and sixteen are not."""
    logits = torch.full((1, 1, 5, 5), -1.0)
    logits[0, 0, 1, 1] = 2
    logits[0, 0, 1, 2] = 1
    one = torch.zeros(1, dtype=torch.long)
    batch = {
        "scene_of": one,
        "query_of": one,
        "family": one,
        "poses": torch.tensor([[12.0, 12, 30, 30, 0]]),
    }
    terms, _ = proposal_loss(logits, 8, torch.tensor([30.0]), batch)
    alarms = 16 / math.e
    e = math.e
    assert float(terms["rank"]) == pytest.approx(math.log((e**2 + alarms + 1) / e**2))
    assert float(terms["alarms"]) == pytest.approx(0.15 * math.log(1 + alarms))
    pull = (e**0.5 - e**-0.5) / (e + e**0.5 + 7 * e**-0.5)
    assert float(terms["centre"]) == pytest.approx(1.5 * pull)


def test_the_verifiers_loss():
    answers = torch.tensor([[[2.0, 0.1, 0, 0, 0, 0], [-1, 9, 9, 9, 9, 9]]])
    terms = verifier_loss(answers, torch.tensor([[0.9, 0.0]]), torch.zeros(1, 2, 5))
    e = math.e
    assert float(terms["match"]) == pytest.approx(2 * (math.log(1 + e**-2) + math.log(1 + 1 / e)))
    assert float(terms["choice"]) == pytest.approx(-math.log(e**2 / (e**2 + 1 / e + 1)))
    assert float(terms["pose"]) == pytest.approx(5 * (0.1 - 0.005))


def test_the_ranking_loss():
    """One row of three cells. The first predicts the true box exactly; the others miss it."""
    head = torch.zeros(1, 1, 1, 5, 1, 3)
    head[0, 0, 0, 4, 0] = torch.tensor([2.0, 0, -1])
    truth = torch.tensor([[[0.0, 0, 1, 1]]])
    wanted = torch.ones(1, 1, 1, dtype=torch.bool)
    terms = ranking_loss(head, torch.ones(1, 1, 2), truth, wanted, 1)
    alarms = 1 + 1 / math.e
    assert float(terms["rank"]) == pytest.approx(math.log((math.e**2 + alarms + 1) / math.e**2))
    assert float(terms["alarms"]) == pytest.approx(0.3 * math.log(1 + alarms))
    assert float(terms["box"]) == pytest.approx(0, abs=1e-6)


def test_a_pasted_things_pose_is_where_its_pixels_are(tmp_path):
    from jnn_deploy.datasets.synthetic.crowds import Crowds
    from jnn_deploy.datasets.synthetic.replay import disguised

    halves = Image.new("RGBA", (60, 40), "red")
    halves.paste("blue", (30, 0, 60, 40))
    halves.save(tmp_path / "halves.png")
    Image.new("RGB", (200, 200), "grey").save(tmp_path / "photo.png")
    source = Crowds([tmp_path / "halves.png"], [tmp_path / "photo.png"], variety=0, photo_crops=0)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        crowd = disguised(rng, source.crowd(rng, 1, np.float32([[30], [60]]), 192))
        wanted = np.asarray(crowd.queries[0].convert("RGB").resize((6, 4)))[1:3, [1, 4]]
        for scene, pose in zip(crowd.scene_of, crowd.poses, strict=True):
            crop = Octaves.of(crowd.scenes[scene]).crop(pose, (6, 4))
            np.testing.assert_allclose(crop[1:3, [1, 4]], wanted, atol=60)


@pytest.mark.parametrize("seed", range(3))
def test_agreement_is_the_best_weighted_correlation_of_the_shifts(seed):
    import torch

    from jnn_deploy.models.finder import agreement

    example = torch.rand(1, 3, 80, 80, generator=torch.Generator().manual_seed(seed))
    crop = 0.6 * example.roll((2, -4), (2, 3)) + 0.3 * example.flip(3)
    stencil = agreement.stencil(example, torch.ones(1, 1, 80, 80))
    a, b = (
        np.tensordot([0.3, 0.59, 0.11], x[0].numpy(), 1).reshape(40, 2, 40, 2).mean((1, 3))
        for x in (example, crop)
    )
    covariance = np.cov(
        a[4:36, 4:36].ravel(),
        b[5:37, 2:34].ravel(),
        aweights=stencil[0, 1, 0].reshape(32, 36)[:, :32].ravel(),
    )
    wanted = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    found = agreement.correlation(agreement.greys(crop), stencil)
    assert found.item() == pytest.approx(wanted, abs=0.01)
