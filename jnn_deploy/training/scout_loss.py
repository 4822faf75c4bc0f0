"""The scout's loss: a thing outranks all else that its template fires on, and peaks on it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jnn_deploy.training.objective import Batch, cell_corners

_NEVER = -1e4


def scout_loss(
    logits: Tensor, stride: int, sizes: Tensor, batch: Batch
) -> tuple[dict[str, Tensor], Tensor]:
    """`logits` [scenes, queries, H, W] come from templates of `sizes` pixels.

    Also gives the logits of false alarms alone. Firing on a look-alike is none: telling those
    apart is the verifier's work.
    """
    scene, query, things = batch["scene_of"], batch["query_of"], batch["poses"]
    offsets = cell_corners(logits) + 0.5 - things[:, None, None, :2] / stride  # [things, H, W, 2]
    distance = offsets.abs().amax(-1)
    mismatch = (things[:, 2:4].amax(1, keepdim=True) / sizes).log().abs()  # [things, queries]
    family = (batch["family"][query, None] == batch["family"]) & (mismatch < 0.6)
    near = (distance < 1.7)[:, None] & family[..., None, None]
    spared = torch.zeros_like(logits).index_add_(0, scene, near.to(logits.dtype)) > 0
    false = logits.masked_fill(spared, _NEVER)
    alarms = false.logsumexp((0, 2, 3))

    fits = mismatch.gather(1, query[:, None])[:, 0] < 0.3
    fits &= distance.amin((1, 2)) <= 0.8  # its centre may lie outside the scene
    own, offsets, distance = logits[scene, query][fits], offsets[fits], distance[fits]
    count = fits.sum().clamp(min=1)
    hit = own.masked_fill(distance > 0.8, _NEVER).logsumexp((1, 2))
    rank = torch.stack([hit, alarms[query[fits]], torch.zeros_like(hit)]).logsumexp(0) - hit
    # A place's centre is the mean of the cells around a peak, weighted as here.
    around = (own / 2).masked_fill(distance > 1.5, _NEVER).flatten(1).softmax(1)
    miss = (around[..., None] * offsets.flatten(1, 2)).sum(1).abs().sum(1)
    terms = {
        "rank": rank.sum() / count,
        "alarms": 0.15 * F.softplus(alarms).mean(),
        "centre": 1.5 * miss.sum() / count,
    }
    return terms, false
