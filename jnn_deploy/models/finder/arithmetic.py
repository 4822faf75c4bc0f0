"""All that the finder computes between its networks. Each public function is a graph.

They have no weights, and no shape in them depends on the data, so every device can run them.
A candidate is a row whose pose is a window: the rectangle that the verifier sees as a square. Its
EXAMPLE is a row of `traits`. Positions are in the searched region until `judge` moves them.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.suppression import MOST_KEPT, PART_AREA, PART_INSIDE
from jnn_deploy.methods.finder.spec import (
    FACE_ON_ROTATION,
    MOST_RIVALS,
    PEAKS,
    Limit,
    Shortcut,
    Trait,
)
from jnn_deploy.models import poses
from jnn_deploy.models.finder.proposal import peak_weights
from jnn_deploy.models.tables import column, lookup, table_of

SIZES = 3  # templates of one example and turn
SHAPE_SLACK = 0.55  # how far, as a logarithm, a window's shape may be from an example's
ANGLE_SLACK = 0.7  # radians beyond a query's rotation
LARGEST_STEP = 0.6  # of each part of the verifier's correction to a pose
LEAST_LOGIT = -8.0  # a pair that scores under this gives no detection
RIVAL_OVERLAP = 0.4  # the IoU from which two detections are of one object
MOST_CONTESTED = 1.5  # the most that other queries take from the logit of an object's best one
UNSETTLED_LOGITS = (-2.5, 3.0)  # between these, a better window may change the answer
UNSETTLED_STEP = 0.06  # a correction from which the verifier has not seen the right window yet
LEAD_BY_LOGIT = 0.02  # a surer window is compared with rivals that are so much less alike
PROMISE_OF_EARLIER = 0.28  # the weight of a window's logit from the stage before
PROMISE_OF_SIZE = 0.88  # and of each octave by which it is larger than usual
PROMISE_OF_STEP = 3.0  # and of its correction: a logit on a misplaced window is too low
LONG_ASPECTS = (2.5, 8.0)  # between these, the verifier loses its sense of an object's thickness
SHAPE_NOISE = 0.35  # its error then, in the logarithm of the aspect ratio
TILT_NOISE = 0.04  # and in the angle and the skew
LARGE = 90.0  # pixels: a window with a longer side than this is a large one
USUAL_SIZE = 48.0  # pixels: where `size_gain` adds nothing
_STEEP = 1e7  # times a cell's gap to its best neighbour, which drops a non-peak from the ranking


def peaks(
    logits: Tensor, table: Tensor, ground: Tensor, frame: Tensor, limits: Tensor, ranks: Tensor
) -> list[Tensor]:
    """Candidates: the best cells of `logits` [T, H, W] that are peaks in position and in size.

    `table` [T, 4] has each template's width and height in cells, its angle and its example.
    `ground` [4, H, W] has each cell's x, y and side in the frame, and an offset to its logit.
    `ranks` counts from 0 to the number of rows that are wanted.
    """
    _, height, width = logits.shape
    cells = height * width
    best = logits.unflatten(0, (-1, SIZES)).amax(1) + ground[3]
    nearby = F.max_pool2d(best[None], 3, stride=1, padding=1)[0]
    only_peaks = best - _STEEP * (nearby - best)
    score, at = F.pad(only_peaks.flatten(), [0, PEAKS], value=2 * row.DEAD).topk(PEAKS)
    score = score.index_select(0, ranks)
    at = at.index_select(0, ranks)
    alive = score > limits[Limit.FLOOR]
    at = (at * alive)[:, None]  # a dead row points at the first cell, so that it stays in range
    group = _quotient(at, cells)  # of the templates of one example and angle
    cell = at - group * cells
    templates = SIZES * group + torch.arange(SIZES, device=at.device)
    template = SIZES * group + lookup(logits, templates * cells + cell).argmax(1, keepdim=True)
    shift = _peak_offset(logits, template, cell, cells)

    cell_facts = ground.flatten(1).index_select(1, cell[:, 0]).T
    template_facts = table.index_select(0, template[:, 0])
    cell_side = cell_facts[:, 2:3]
    centre = cell_facts[:, :2] + cell_side * shift
    size = cell_side * template_facts[:, :2]
    pose = torch.cat([centre, size, template_facts[:, 2:3]], 1)
    logit = torch.where(alive, score, row.DEAD)[:, None]
    example = template_facts[:, 3:]
    frames = frame + 0 * cell_side  # one for each row
    return [table_of(logit, example=example, pose=pose, frame=frames)]


def _peak_offset(logits: Tensor, template: Tensor, cell: Tensor, cells: int) -> Tensor:
    """[N, 2], in cells: from each peak's cell to the weighted mean of the 3x3 around it."""
    _, height, width = logits.shape
    around = torch.arange(-1, 2, device=cell.device)
    y = _quotient(cell, width)
    ys = (y + around).clamp(0, height - 1)
    xs = (cell - y * width + around).clamp(0, width - 1)
    neighbours = ((template * cells + ys * width)[:, :, None] + xs[:, None]).flatten(1)
    offsets = torch.stack([around.repeat(3), around.repeat_interleave(3)], 1)
    return peak_weights(lookup(logits, neighbours)) @ offsets.to(logits.dtype)


def _quotient(indices: Tensor, divisor: int) -> Tensor:
    """`//` would be exported as six operators, for the sake of negative numbers."""
    return torch.div(indices, divisor, rounding_mode="trunc")


def shortlist(rows: Tensor, traits: Tensor, limits: Tensor) -> list[Tensor]:
    """Keep, of sorted candidates, the sure ones, the best few, and each example's best few.

    Small and large ones are ranked apart, since either kind can crowd the other out.
    """
    logit = column(rows, row.LOGIT)
    large = (rows[:, row.POSE][:, 2:4].amax(1, keepdim=True) > LARGE).to(rows.dtype)
    own = (column(rows, row.EXAMPLE) == traits[:, Trait.INDEX]).to(rows.dtype)

    def rank_among(groups: Tensor) -> Tensor:
        """Each row's rank, from 1, among those of its size class in its column of `groups`."""
        groups = torch.cat([groups * large, groups * (1 - large)], 1)
        return (_running_sum(groups) * groups).sum(1, keepdim=True)

    # A large candidate's rank counts double, so an example keeps half as many of those.
    best_of_example = rank_among(own) * (1 + large) <= limits[Limit.OWN_PLACES]
    best_of_all = rank_among(torch.ones_like(logit)) <= limits[Limit.LEAST_PLACES]
    wanted = best_of_example | best_of_all | (logit > limits[Limit.SURE])
    return [_only(rows, wanted)]


def pairs(
    rows: Tensor,
    likeness: Tensor,
    slots: Tensor,
    traits: Tensor,
    limits: Tensor,
    shortcuts: Tensor,
    example_colouring: Tensor,
) -> list[Tensor]:
    """The pairs to verify: each crop with the example that proposed it, and with rival examples.

    The rivals are those most like the crop whose shape and rotation fit its window, unless they are
    far less like it than the best. A negative example is never left out for that.

    The outputs are each pair's crop and example, and the examples as [crops, slots], with -1
    for an empty slot.
    """
    _, _, width, height, angle = rows[:, row.POSE].split(1, 1)
    proposer = column(rows, row.EXAMPLE)
    turns = traits[:, Trait.TURNS]
    log_aspect = (width / height).log()
    shape_error = log_aspect - (traits[:, Trait.FILL_X] / traits[:, Trait.FILL_Y]).log()
    angle_excess = poses.wrapped(angle * turns).abs() / turns - traits[:, Trait.REACH]
    query = traits[:, Trait.QUERY]
    same_query = lookup(query, proposer.long()) == query
    allowed = same_query | (limits[Limit.OWN_RIVALS] < 0.5)
    fits = (shape_error.abs() < SHAPE_SLACK) & (angle_excess < ANGLE_SLACK) & allowed
    rank = torch.where(fits, likeness, row.DEAD)
    least_lead = shortcuts[Shortcut.LEAST_LEAD] - LEAD_BY_LOGIT * column(rows, row.LOGIT)
    is_close = rank - rank.amax(1, keepdim=True) > least_lead
    # Likeness includes colour, so it says little of an example that may have any.
    is_exempt = traits[:, Trait.UNLIKE] + example_colouring[:, 0] > 0.5
    rank = torch.where(is_close | is_exempt, rank, row.DEAD)
    rank = torch.where(proposer == traits[:, Trait.INDEX], -row.DEAD, rank)  # it comes first
    rank, examples = F.pad(rank, [0, MOST_RIVALS], value=row.DEAD).topk(MOST_RIVALS)
    chosen = torch.where(rank > row.ALIVE, examples.to(rows.dtype), -1.0).index_select(1, slots)
    return [_crop_of_each_pair(chosen).int(), chosen.clamp(min=0).flatten().int(), chosen]


def correct(
    rows: Tensor, answers: Tensor, chosen: Tensor, traits: Tensor, limits: Tensor, shortcuts: Tensor
) -> list[Tensor]:
    """Apply the verifier's answers. Gives each crop's best window, and each pair's detection.

    Then the same again, parted: the windows that are worth another look, and the detections of the
    other crops.
    """
    before = rows.index_select(0, _crop_of_each_pair(chosen))
    example = chosen.reshape(-1, 1)
    example_traits = traits.index_select(0, example.clamp(min=0).flatten().long())
    answers = F.pad(answers, [0, 3])  # a verifier that places no corners
    window = poses.moved(before[:, row.POSE], answers[:, 1:6].clamp(-LARGEST_STEP, LARGEST_STEP))
    window, skew = _steadied(window, answers[:, 6:9], example_traits)
    alive = (example >= 0) & (column(before, row.LOGIT) > row.ALIVE)
    logit = torch.where(alive, answers[:, :1], row.DEAD)
    frame = column(before, row.FRAME)

    promising = torch.where(logit > limits[Limit.SECOND_LOOK], logit, row.DEAD)
    windows = table_of(promising, example=example.clamp(min=0), pose=window, frame=frame)
    first_pair = torch.arange(chosen.shape[0], device=chosen.device) * chosen.shape[1]
    best_pair = first_pair + logit.reshape(chosen.shape).argmax(1)
    best = windows.index_select(0, best_pair)

    size = window[:, 2:4] * example_traits[:, Trait.FILL_X : Trait.FILL_Y + 1]
    query = column(example_traits, Trait.QUERY)
    detections = table_of(
        torch.where(logit > LEAST_LOGIT, logit, row.DEAD),
        query=query,
        example=column(example_traits, Trait.NUMBER),
        pose=torch.cat([window[:, :2], size, poses.wrapped(window[:, 4:])], 1),
        skew=skew.clamp(-LARGEST_STEP, LARGEST_STEP),
        variant=column(example_traits, Trait.VARIANT),
        # Even for a query's examples, and odd for its negative ones.
        group=2 * query + column(example_traits, Trait.UNLIKE),
        frame=frame,
        # The score offset. `judge` subtracts it, once rivals have been weighed.
        spare=column(example_traits, Trait.SCORE_OFFSET),
    )
    best_traits = example_traits.index_select(0, best_pair)
    promise = _promise(rows, best, best_traits)
    is_worth_more = promise > shortcuts[Shortcut.FURTHER_PROMISE]
    unsettled = _is_unsettled(rows, best, best_traits) & is_worth_more
    settled = (1 - unsettled.to(rows.dtype)).index_select(0, _crop_of_each_pair(chosen)) > 0.5
    is_promising = promise > shortcuts[Shortcut.LEAST_PROMISE]
    return [
        _only(best, is_promising),
        detections,
        _only(best, unsettled),
        _only(detections, settled),
    ]


def _promise(before: Tensor, after: Tensor, traits: Tensor) -> Tensor:
    """A logit that foretells which windows will end as detections, if they are verified again."""
    verified = column(after, row.LOGIT) - column(traits, Trait.SCORE_OFFSET)
    earlier = PROMISE_OF_EARLIER * column(before, row.LOGIT)
    for_size = PROMISE_OF_SIZE * _octaves(after[:, row.POSE]).clamp(min=0)
    for_step = PROMISE_OF_STEP * _step(before, after)
    return verified + earlier + for_size + for_step


def _step(before: Tensor, after: Tensor) -> Tensor:
    """The largest part of each window's correction: a shift, a log stretch or a turn."""
    old, new = before[:, row.POSE], after[:, row.POSE]
    shift = (new[:, :2] - old[:, :2]) / old[:, 2:4]
    stretch = (new[:, 2:4] / old[:, 2:4]).log()
    return torch.cat([shift, stretch, new[:, 4:] - old[:, 4:]], 1).abs().amax(1, keepdim=True)


def _steadied(window: Tensor, skew: Tensor, traits: Tensor) -> tuple[Tensor, Tensor]:
    """A long object keeps its example's shape and stays level, unless it clearly does not.

    It is only a few pixels thick in a crop, so a small difference there is noise.
    """
    fill = traits[:, Trait.FILL_X : Trait.FILL_Y + 1]
    usual = (fill[:, :1] / fill[:, 1:]).log()  # of a window; its object's is twice that
    least, most = map(math.log, LONG_ASPECTS)
    longness = ((2 * usual.abs() - least) / (most - least)).clamp(0, 1)

    def noise_in(value: Tensor, noise: float) -> Tensor:
        """All of a value that is well within the noise, and none of one that is well beyond."""
        return value * (-(value / (noise * longness + 1e-6)).square().clamp(max=30) / 2).exp()

    centre, width, height, angle = window.split([2, 1, 1, 1], 1)
    too_wide = noise_in((width / height).log() - usual, SHAPE_NOISE)
    width = torch.where(usual < 0, width * (-too_wide).exp(), width)
    height = torch.where(usual > 0, height * too_wide.exp(), height)
    angle = angle - noise_in(poses.wrapped(4 * angle) / 4, TILT_NOISE)
    return torch.cat([centre, width, height, angle], 1), skew - noise_in(skew, TILT_NOISE)


def _is_unsettled(before: Tensor, after: Tensor, traits: Tensor) -> Tensor:
    """Its score is in doubt, and was given on a window that was still far from the object's.

    An example that may lie at any angle is left out: with such freedom, look-alikes gain most.
    """
    logit = column(after, row.LOGIT)
    in_doubt = (logit > UNSETTLED_LOGITS[0]) & (logit < UNSETTLED_LOGITS[1])
    face_on = column(traits, Trait.REACH) < math.radians(FACE_ON_ROTATION + 0.5)
    return in_doubt & (_step(before, after) > UNSETTLED_STEP) & face_on


def _only(rows: Tensor, wanted: Tensor) -> Tensor:
    """The other rows are dead."""
    logit = torch.where(wanted, column(rows, row.LOGIT), row.DEAD)
    return torch.cat([rows[:, : row.LOGIT], logit, rows[:, row.LOGIT + 1 :]], 1)


def judge(
    rows: Tensor, others: Tensor, conf: Tensor, regions: Tensor, limits: Tensor
) -> list[Tensor]:
    """Final rows: each detection is weighed against `others`, calibrated, boxed and thresholded."""
    query = column(rows, row.QUERY)
    frame = column(rows, row.FRAME)
    pose = rows[:, row.POSE]
    raw = column(rows, row.LOGIT)
    negatives, other_queries = _rivals(query, frame, pose, others, limits)
    # A softmax over "nothing" and the rivals at one position, as a logit again.
    # A lead counts double, because look-alikes' logits are high together and differ little.
    odds = (2 * others[:, row.LOGIT] - raw).clamp(-60, 60).exp()
    contest = (other_queries * odds).sum(1, keepdim=True)
    # Two queries that match equally well must not cancel each other: the object is still there.
    better = (other_queries & (others[:, row.LOGIT] > raw)).to(raw.dtype).sum(1, keepdim=True)
    contest = torch.where(better > 0, contest, contest.clamp(max=math.expm1(MOST_CONTESTED)))
    logit = raw - (1 + contest + (negatives * odds).sum(1, keepdim=True)).log()
    score_offset = rows[:, -1:]
    logit = _calibrated(logit - score_offset, pose, limits)

    region = regions.index_select(0, frame.flatten().long())
    pose = torch.cat([pose[:, :2] + region[:, :2], pose[:, 2:]], 1)
    corners = poses.corners(pose, rows[:, row.SKEW])
    top_left = torch.maximum(corners.amin(1), region[:, :2])
    bottom_right = torch.minimum(corners.amax(1), region[:, 2:])

    score = logit.sigmoid()
    over_threshold = score > lookup(conf, query.long())
    has_area = (bottom_right - top_left).amin(1, keepdim=True) > 0
    alive = column(rows, row.LOGIT) > row.ALIVE
    positive = column(rows, row.GROUP) == 2 * query  # not a match of a negative example
    passed = over_threshold & has_area & alive & positive
    head = [top_left, bottom_right, score, query, column(rows, row.EXAMPLE)]
    tail = [torch.where(passed, logit, row.DEAD), pose, rows[:, row.POSE.stop :]]
    return [torch.cat(head + tail, 1)]


def _rivals(
    query: Tensor, frame: Tensor, pose: Tensor, others: Tensor, limits: Tensor
) -> tuple[Tensor, Tensor]:
    """Twice [rows, others]: which of `others` compete with each detection for the same object.

    First its own query's negative examples, and then, in an exclusive search, the other queries.
    """
    negative = others[:, row.GROUP] > 2 * others[:, row.QUERY]
    own = query == others[:, row.QUERY]
    exclusive = limits[Limit.EXCLUSIVE] > 0.5
    overlap = poses.overlap(pose, others[:, row.POSE])
    same_object = (frame == others[:, row.FRAME]) & (overlap > RIVAL_OVERLAP)
    area = pose[:, 2:3] * pose[:, 3:4]
    other_area = others[:, row.POSE][:, 2] * others[:, row.POSE][:, 3]
    shared = overlap * (area + other_area) / (1 + overlap)
    smaller = torch.minimum(area, other_area)
    larger = torch.maximum(area, other_area)
    is_part = (shared > PART_INSIDE * smaller) & (smaller < PART_AREA * larger)
    return same_object & own & negative, same_object & ~own & ~negative & exclusive & ~is_part


def _calibrated(logit: Tensor, pose: Tensor, limits: Tensor) -> Tensor:
    """Scaled and shifted, raised for a larger object, and squashed to within the ceiling."""
    for_size = limits[Limit.SIZE_GAIN] * _octaves(pose)
    logit = logit * limits[Limit.GAIN] + limits[Limit.OFFSET] + for_size
    return row.CEILING * (logit / row.CEILING).tanh()


def _octaves(pose: Tensor) -> Tensor:
    """By which it is larger than `USUAL_SIZE`: from -1 to 2."""
    size = pose[:, 2:4].amax(1, keepdim=True)
    return (size / USUAL_SIZE).log().clamp(-0.7, 1.4) / math.log(2)


def _running_sum(table: Tensor) -> Tensor:
    """`cumsum(0)` of up to `MOST_KEPT` rows, in steps that double.

    Before 10.8, TensorRT builds ONNX's CumSum as a loop with one pass for each row.
    """
    step = 1
    while step < MOST_KEPT:
        table = table + F.pad(table, [0, 0, step, 0])[:-step]
        step *= 2
    return table


def _crop_of_each_pair(chosen: Tensor) -> Tensor:
    crops = torch.arange(chosen.shape[0], device=chosen.device)
    return crops[:, None].expand_as(chosen).flatten()


GRAPHS: dict[str, Callable[..., list[Tensor]]] = {
    "peaks": peaks,
    "shortlist": shortlist,
    "pairs": pairs,
    "correct": correct,
    "judge": judge,
}
