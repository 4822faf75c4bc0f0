"""The compiled loops over pixels, against Pillow, torch and NumPy, at awkward sizes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from jnn_deploy.imaging import sampling
from jnn_deploy.tracking import patches
from tests.support.commands import python

SEEDS = range(6)
REDUCE = """
import numpy
from jnn_deploy.imaging.sampling import reduced
print(reduced(numpy.eye(2, dtype="u1"), 2))
"""


def noise(rng, *channels):
    return rng.integers(0, 256, (*rng.integers(1, 70, 2), *channels), np.uint8)


@pytest.mark.parametrize("seed", SEEDS)
def test_halving_and_reducing_are_pillows(seed):
    rng = np.random.default_rng(seed)
    picture = noise(rng, 3)
    wanted = np.asarray(Image.fromarray(picture).reduce(2))
    np.testing.assert_allclose(sampling.halved(picture), wanted, atol=1)
    grey = picture[..., 1]  # which is not dense
    wanted = Image.fromarray(grey.astype(np.float32)).reduce(seed + 1)
    np.testing.assert_allclose(sampling.reduced(grey, seed + 1), wanted, atol=1e-3)


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("seed", SEEDS)
def test_resizing_is_pillows(seed, channels):
    rng = np.random.default_rng(seed)
    picture = noise(rng, *channels)
    sides = np.array(picture.shape[1::-1])
    start = sides * rng.uniform(0, 0.4, 2)
    end = sides * rng.uniform(0.6, 1, 2)
    size = tuple(rng.integers(1, 50, 2).tolist())
    wanted = Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR, (*start, *end))
    resized = sampling.resized(picture, start, (end - start) / size, size)
    np.testing.assert_allclose(resized, np.asarray(wanted), atol=1)


@pytest.mark.parametrize("seed", SEEDS)
def test_crops_are_torchs_and_repeat_the_edge(seed):
    rng = np.random.default_rng(seed)
    picture = noise(rng, 3)
    height, width, _ = picture.shape
    x, y, w, h, angle = window = rng.uniform((-5, -5, 3, 3, -4), (width, height, 60, 60, 4))
    across, down = np.meshgrid(
        ((np.arange(13) + 0.5) / 13 - 0.5) * w, ((np.arange(9) + 0.5) / 9 - 0.5) * h
    )
    xs = x + across * np.cos(angle) + down * np.sin(angle)
    ys = y - across * np.sin(angle) + down * np.cos(angle)
    grid = torch.tensor(np.dstack([2 * xs / width - 1, 2 * ys / height - 1]))[None]
    source = torch.tensor(picture).double().permute(2, 0, 1)[None]
    wanted = F.grid_sample(source, grid, padding_mode="border", align_corners=False)
    (crop,) = sampling.cut(picture, window[None], (13, 9), swap=True)
    np.testing.assert_allclose(crop[..., ::-1], wanted[0].permute(1, 2, 0), atol=2)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_a_wild_window_reads_nothing_outside_the_picture(value):
    picture = np.full((5, 7, 3), 9, np.uint8)
    windows = np.where(np.eye(5), value, 3.0)
    assert (sampling.cut(picture, windows, (4, 4), swap=False) == 9).all()
    assert (sampling.resized(picture, (value, 0.0), (1.0, 1.0), (4, 4)) == 9).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_patch_is_found_where_the_picture_has_moved_it(seed):
    rng = np.random.default_rng(seed)
    grey = rng.integers(0, 256, (90, 90), np.uint8)
    box = np.float32([30, 30, 54, 54])  # a pixel for each cell
    shift = rng.integers(-5, 6, 2)
    moved = np.roll(grey, shift[::-1], (0, 1)) // 2 + rng.integers(0, 4, grey.shape, np.uint8)
    match = patches.find(patches.sample(grey, box), moved, box, reach=0.25)
    left, top = 30 + shift
    pair = grey[30:54, 30:54].ravel(), moved[top : top + 24, left : left + 24].ravel()
    np.testing.assert_allclose(match.shift, shift, atol=0.1)
    assert match.correlation == pytest.approx(np.corrcoef(pair)[0, 1], abs=0.002)


@pytest.mark.parametrize(
    "obstacle",
    [
        "caching.CacheImpl._locator_classes = []",
        "caching.IndexDataCacheFile.save = lambda *_: open('/no/such/folder', 'w')",
    ],
    ids=["no folder to write to", "a full disk"],
)
def test_a_cache_that_cannot_be_written_only_costs_time(obstacle, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert python(f"from numba.core import caching; {obstacle}\n{REDUCE}").strip() == "[[0.5]]"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_filled_again(pattern, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    python(REDUCE)
    (damaged,) = tmp_path.rglob(pattern)
    damaged.write_bytes(b"")
    assert [python(REDUCE).strip() for _ in range(2)] == ["[[0.5]]"] * 2
    assert damaged.stat().st_size > 0
