"""Each family against a plain reading of its description, and its split against itself."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jnn_deploy.models import FAMILIES
from jnn_deploy.models.checkpoint import load_model
from jnn_deploy.models.resnet import Shortcut
from tests.support.cases import seeded

TABLE_IX = [
    (1,),
    (1, 2),
    (1, 2, 3),
    (1, 2, 3, 4),
    (1, 2, 3, 4, 6),
    (1, 4),
    (2, 4),
    (3, 4),
    (1, 2, 4),
    (1, 3, 4),
]


def pictures(spec, count, seed):
    width, height = spec.sizes[seed % len(spec.sizes)]
    channels = {"rgb": 3, "rgb+mask": 4, "grey": 1}[spec.color]
    coarse = np.random.default_rng(seed).integers(
        0, 256, (count, height // 8 + 1, width // 8 + 1, channels), np.uint8
    )
    return torch.from_numpy(coarse.repeat(8, 1).repeat(8, 2)[:, :height, :width].copy())


def unit(images):
    return images.permute(0, 3, 1, 2) / 255


def plain_darknet(state, target, query, paper):
    def layers(x, prefix):
        for key in (k for k in state if k.startswith(f"{prefix}.") and state[k].ndim == 4):
            stem, number, _ = key.rsplit(".", 2)
            x = F.conv2d(x, state[key], state.get(f"{stem}.{number}.bias"), padding="same")
            norm = f"{stem}.{int(number) + 1}"
            if f"{norm}.running_mean" in state:
                parts = (
                    state[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias")
                )
                x = F.leaky_relu(F.batch_norm(x, *parts), 0.1)
        return x

    authors = "conv0 pool conv1 target-pool joint1 conv2 joint2 pool conv3 joint3 pool conv4 joint4"
    table_ii = (
        "conv0 pool conv1 target-pool joint1 conv2 pool joint2 conv3 pool joint3 conv4 joint4"
    )
    t, q = unit(target), unit(query)
    for step in f"{table_ii if paper else authors} side pool conv5 joint5 conv6 joint6".split():
        if step == "pool":
            t, q = F.max_pool2d(t, 2), F.max_pool2d(q, 2)
        elif step == "target-pool":
            t = F.max_pool2d(t, 2)
        elif step == "side":
            side = layers(t, "downsampler")
            side = torch.cat([side[:, :, dy::2, dx::2] for dy in (0, 1) for dx in (0, 1)], 1)
        elif step.startswith("conv"):
            t, q = layers(t, step), layers(q, step)
        elif f"{step}.0.weight" in state:
            t = layers(torch.cat([t, q], 1), step)
    return layers(torch.cat([side, t], 1), "conv7")


@pytest.mark.parametrize("layout", ["authors", "paper"])
@pytest.mark.parametrize("joints", [*TABLE_IX, (5,), (6,), (1, 2, 3, 4, 5, 6)])
@torch.no_grad()
def test_darknet_with_any_joints_and_size(layout, joints, tmp_path):
    size = 32 * (2 + sum(joints) % 4)
    state = seeded("darknet", layout=layout, joints=joints, size=size, width=4).state_dict()
    torch.save(state, tmp_path / "bare.pt")
    model = load_model(
        tmp_path / "bare.pt", size=size, layout=None if 4 in joints else layout
    ).model
    assert (model.settings.joints, model.settings.layout) == (joints, layout)
    frames = pictures(model.frame_input, count=2, seed=1)
    queries = pictures(model.query_inputs[0], count=3, seed=2)
    wanted = plain_darknet(
        state, frames.repeat_interleave(3, 0), queries.repeat(2, 1, 1, 1), layout == "paper"
    )
    stages = model.split()
    for head in (
        model(frames, [queries]),
        stages.match(stages.embed(frames), stages.encode([queries])),
    ):
        torch.testing.assert_close(head.reshape(wanted.shape), wanted, atol=1e-3, rtol=1e-4)
    assert (wanted[0] - wanted[1]).abs().max() > 0.01


def test_the_papers_layout_has_its_own_defaults():
    model = seeded("darknet", layout="paper", size=None)
    assert (model.frame_input.sizes, model.query_inputs[0].sizes) == (((448, 448),), ((224, 224),))
    assert model.settings.joints == (1, 2, 4)


@pytest.mark.parametrize(
    ("family", "steps"),
    [
        ("koch", "conv1 pool conv2 pool conv3 pool conv4 fc1"),
        ("vgg", "conv11 conv12 pool conv21 conv22 pool conv31 conv32 conv33 pool fc1 fc2"),
    ],
)
@torch.no_grad()
def test_the_articles_other_networks(family, steps, tmp_path):
    state = seeded(family).state_dict()
    torch.save({"model_state_dict": state, "val_loss": 0.1}, tmp_path / "model.pt")
    model = load_model(tmp_path / "model.pt").model
    images = pictures(model.frame_input, 2, 0)
    x = unit(images)
    for step in steps.split():
        weights = state.get(f"{step}.weight"), state.get(f"{step}.bias")
        if step == "pool":
            x = F.max_pool2d(x, 2)
        else:
            x = F.conv2d(x, *weights).relu() if "conv" in step else F.linear(x.flatten(1), *weights)
    distance = (x[0].sigmoid() - x[1].sigmoid()).abs()
    wanted = F.linear(distance, state["fcOut.weight"], state["fcOut.bias"]).sigmoid()
    assert model.family == family
    torch.testing.assert_close(model(images[:1], [images[1:]])[0], wanted)


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if name not in ("finder", "kinds", "identity")]
)
@torch.no_grad()
def test_the_split_on_a_batch_gives_what_the_model_gives_pair_by_pair(family):
    model = seeded(family)
    frames = pictures(model.frame_input, 2, 3)
    queries = [pictures(spec, 3, 4) for spec in model.query_inputs]
    stages = model.split()
    batched = stages.match(stages.embed(frames), stages.encode(queries))
    for b, q in np.ndindex(2, 3):
        alone = model(frames[b : b + 1], [x[q : q + 1] for x in queries])
        torch.testing.assert_close(batched[b, q], alone[0, 0], atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_the_correlation_joint_is_a_convolution_with_the_template():
    torch.manual_seed(0)
    frame = torch.randn(2, 6, 4, 7)
    cells = torch.randn(3, 25, 6)
    parts = torch.rand(3, 10, 25)
    kernels = (parts[..., None] * cells[:, None]).flatten(0, 1).transpose(1, 2).unflatten(2, (5, 5))
    joint = seeded("correlation").correlate(frame, cells, parts)
    wanted = F.conv2d(frame, kernels, padding=2).unflatten(1, (3, 10))
    torch.testing.assert_close(joint[:, :, :10], wanted, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_alexnet_pools_other_sizes_as_torch_does():
    model = seeded("alexnet-siamese")
    x = torch.rand(2, 48, 17, 17)
    wanted = model.classifier(F.adaptive_avg_pool2d(model.seq5(model.seq4(x)), 6).flatten(1))
    torch.testing.assert_close(model.tail(x), wanted)


@pytest.mark.parametrize("channels", [4, 8])
def test_a_narrow_shortcut_has_the_gradient_of_a_strided_convolution(channels):
    torch.manual_seed(0)
    layer = Shortcut(channels, 2 * channels, 2)
    x = torch.rand(4, channels, 47, 48).contiguous(memory_format=torch.channels_last)
    layer(x).sum().backward()
    wanted = x.numpy()[..., ::2, ::2].sum((0, 2, 3), np.float64)
    np.testing.assert_allclose(layer.weight.grad[0, :, 0, 0], wanted, rtol=1e-4)
    np.testing.assert_allclose(layer(x).detach(), torch.no_grad()(layer)(x), atol=1e-5)
