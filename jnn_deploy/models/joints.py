"""The split: conv(concat(t, q)) is conv_t(t) + conv_q(q), and the second term can be cached."""

import copy
from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

M = TypeVar("M", bound=nn.Module)


def fold_batch_norms(module: M) -> M:
    """A copy in eval mode, with each batch norm of a Sequential merged into its convolution."""
    folded = copy.deepcopy(module).eval()
    for layers in [m for m in folded.modules() if isinstance(m, nn.Sequential)]:
        for index in range(1, len(layers)):
            conv, norm = layers[index - 1], layers[index]
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layers[index - 1], layers[index] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return folded


class SplitJoint(nn.Module):
    """A joint layer, a folded convolution and its activation, as its two halves."""

    def __init__(self, joint: nn.Sequential) -> None:
        super().__init__()
        conv = joint[0]
        assert isinstance(conv, nn.Conv2d)
        self.frame_half, self.query_half = copy.deepcopy(conv), copy.deepcopy(conv)
        halves = conv.weight.detach().chunk(2, dim=1)
        for half, weight in zip((self.frame_half, self.query_half), halves, strict=True):
            half.weight, half.in_channels = nn.Parameter(weight.clone()), weight.shape[1]
        self.frame_half.bias = None
        self.activation = joint[-1]

    def forward(self, x: Tensor, cached: Tensor, first: bool) -> Tensor:
        """[B * Q, C, H, W]. At the first joint `x` is the frame's half already: [B, C, H, W]."""
        term = x[:, None] if first else self.frame_half(x).unflatten(0, (-1, cached.shape[0]))
        return self.activation((term + cached).flatten(0, 1))


def split_joints(folded: nn.Module, numbers: Sequence[int]) -> dict[int, SplitJoint]:
    """Replace the module's `joint<n>` layers with their halves."""
    joints = {n: SplitJoint(getattr(folded, f"joint{n}")) for n in numbers}
    for n, joint in joints.items():
        folded.add_module(f"joint{n}", joint)
    return joints
