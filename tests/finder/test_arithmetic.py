"""Places, verdicts and suppression, against values worked out by hand or by plain loops."""

import math

import numpy as np
import pytest
import torch

from jnn_deploy.cuda.arena import Arena
from jnn_deploy.cuda.suppression import Suppressor
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.suppression import MOST_KEPT, Rule, suppressed, suppressed_with_limits
from jnn_deploy.methods.finder.spec import Limit, Trait
from jnn_deploy.models.finder import arithmetic
from tests.support import plain


def limits(**given):
    values = torch.zeros(len(Limit))
    for name, value in ({"gain": 1, "floor": -4} | given).items():
        values[Limit[name.upper()]] = value
    return values


def table(*things):
    """Each is a logit, a pose, a query and whether it is of an `unlike`."""
    rows = torch.zeros(len(things), row.WIDTH)
    for each, (logit, pose, query, unlike) in zip(rows, things, strict=True):
        each[row.LOGIT] = logit
        each[row.POSE] = torch.tensor(pose)
        each[row.QUERY] = query
        each[row.GROUP] = 2 * query + unlike
    return rows


def living(rows):
    return rows[rows[:, row.LOGIT] > row.ALIVE].numpy()


def test_a_place_is_a_peak_with_its_best_size_and_leans_to_its_better_neighbour():
    logits = torch.full((3, 4, 5), -20.0)
    logits[1, 2, 1] = 3
    logits[1, 2, 2] = 1
    logits[0, 2, 1] = 2
    logits[2, 0, 4] = -5
    y, x = torch.meshgrid(torch.arange(4.0), torch.arange(5.0), indexing="ij")
    ground = torch.stack([8 * x + 4, 8 * y + 4, 8 + 0 * x, 0 * x])
    sizes = torch.tensor([[3, 2, 0.5, 7], [4, 3, 0.5, 7], [5, 4, 0.5, 7]])
    (peaks,) = arithmetic.peaks(logits, sizes, ground, torch.zeros(1), limits(), torch.arange(9))
    (found,) = living(peaks)
    lean = math.exp(0.5) / (math.exp(0.5) + math.exp(1.5))
    np.testing.assert_allclose(found[row.POSE], [12 + 8 * lean, 20, 32, 24, 0.5], atol=0.01)
    assert (found[row.LOGIT], found[row.EXAMPLE]) == (3, 7)


def test_the_shortlist_has_the_sure_the_best_and_each_examples_best():
    rows = table(*((logit, (0, 0, 1, 1, 0), 0, 0) for logit in (2, 1, -1, -2, -3, -3.5)))
    rows[4:, row.EXAMPLE] = 1
    traits = torch.zeros(2, len(Trait))
    traits[1, Trait.INDEX] = 1
    (listed,) = arithmetic.shortlist(rows, traits, limits(least_places=1, own_places=1))
    assert living(listed)[:, row.LOGIT].tolist() == [2, 1, -3]
    rows[3, row.POSE][2] = 200
    (listed,) = arithmetic.shortlist(rows, traits, limits(least_places=1, own_places=1))
    assert living(listed)[:, row.LOGIT].tolist() == [2, 1, -2, -3]


def example_traits(count):
    traits = torch.zeros(count, len(Trait))
    traits[:, [Trait.FILL_X, Trait.FILL_Y, Trait.TURNS]] = 1
    traits[:, Trait.INDEX] = traits[:, Trait.QUERY] = torch.arange(float(count))
    return traits


@pytest.mark.parametrize(
    ("logit", "exception", "wanted"),
    [(0, None, [0, 1, -1]), (5, None, [0, 1, 2]), (0, "unlike", [0, 1, 2]), (0, "any", [0, 1, 2])],
)
def test_a_rival_that_is_far_less_alike_than_the_best_is_not_compared(logit, exception, wanted):
    traits = example_traits(3)
    traits[2, Trait.UNLIKE] = exception == "unlike"
    colouring = torch.zeros(3, 2)
    colouring[2, 0] = exception == "any"
    likeness = torch.tensor([[0.5, 1.0, 0.85]])  # the first has proposed the window
    rows = table((logit, (0, 0, 48, 48, 0), 0, 0))
    shortcuts = torch.tensor([-0.1, 0, 0])
    given = rows, likeness, torch.arange(3), traits, limits(), shortcuts, colouring
    assert arithmetic.pairs(*given)[2].tolist() == [wanted]


def test_only_promising_candidates_go_on_to_fine_verification():
    """The same coarse logit, for a usual one, a sure one, a large one and a misplaced one."""
    sides_and_logits = [(48, 0), (48, 3), (96, 0), (48, 0)]
    rows = table(*((logit, (0, 0, side, side, 0), 0, 0) for side, logit in sides_and_logits))
    answers = torch.zeros(4, 9)
    answers[:, 0] = -3
    answers[3, 1] = 0.3
    given = rows, answers, torch.zeros(4, 1), example_traits(1), limits(second_look=-4)
    best, *_ = arithmetic.correct(*given, torch.tensor([0, -2.35, 0]))
    assert best[:, row.LOGIT].tolist() == [row.DEAD, -3, -3, -3]
    answers[3, 0] = -2  # in doubt, so its promise is -2 + 3 * 0.3
    for further_promise, logit in ((-1.2, -2), (-1.0, row.DEAD)):
        _, _, unsettled, _ = arithmetic.correct(*given, torch.tensor([0, 0, further_promise]))
        assert unsettled[3, row.LOGIT] == logit


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_verdict_is_a_softmax_over_nothing_and_the_rivals_at_its_place(exclusive):
    here = (50, 40, 48, 20, 0)
    there = (150, 40, 48, 20, math.pi / 2)
    rows = table((4, here, 0, 0), (2, here, 1, 0), (3, there, 0, 0), (1, there, 0, 1))
    region = torch.tensor([[10.0, 5, 500, 500]])
    (found,) = arithmetic.judge(
        rows, rows, torch.full((2,), 0.5), region, limits(exclusive=exclusive)
    )
    against_unlike = 3 - math.log(1 + math.exp(2 * 1 - 3))
    logits = (
        [4 - math.log(1 + math.exp(2 * 2 - 4)), against_unlike]
        if exclusive
        else [4, 2, against_unlike]
    )
    squashed = [row.CEILING * math.tanh(logit / row.CEILING) for logit in logits]
    np.testing.assert_allclose(living(found)[:, row.LOGIT], squashed, atol=1e-5)
    boxes = [[36, 35, 84, 55], [150, 21, 170, 69]]
    np.testing.assert_allclose(living(found)[[0, -1], row.BOX], boxes, atol=1e-4)


@pytest.mark.parametrize("count", [1, 33, 600])
@pytest.mark.parametrize("rule", list(Rule))
def test_suppression_on_both_devices_is_a_plain_greedy_loop(gpu, rule, count):
    rng = np.random.default_rng(count)
    first = rng.uniform(0, 20 * count**0.5, (count, 2))
    boxes = np.hstack([first, first + rng.uniform(4, 40, (count, 2))]).astype(np.float32)
    logits = rng.permutation(count).astype(np.float32) / 64
    groups = rng.integers(2, size=count)
    rows = row.make_rows(boxes, logits, groups, groups)
    rows[:, row.GROUP] = groups
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept = []

    def beats(a, b):
        iou = plain.iou(boxes[a], boxes[b])
        same = groups[a] == groups[b]
        shared = iou * (areas[a] + areas[b]) / (1 + iou)
        nested = shared > 0.75 * min(areas[a], areas[b])
        speck = areas[a] < 0.15 * areas[b] and logits[a] - logits[b] < 3
        own = same and (iou >= 0.3 or (nested and not speck))
        smaller, larger = sorted([areas[a], areas[b]])
        part = shared > 0.9 * smaller and smaller < 0.55 * larger
        across = iou >= 0.3 and not part
        return [False, same and iou >= 0.3, iou >= 0.3, own, own or across][rule]

    for number in np.argsort(-logits):
        near = [k for k in kept if abs(boxes[k, 0] - boxes[number, 0]) < 40]
        kept += [number] * (not any(beats(k, number) for k in near))
    np.testing.assert_array_equal(suppressed(rows, rule, 0.3), rows[kept])
    arena = Arena(gpu, gpu.stream())
    out = arena.empty(rows.shape, "f4")
    wanted = arena.upload(np.zeros(1, np.int32))
    given = arena.upload(rows), arena.upload(np.float32([0.3]))
    overflowed = arena.upload(np.zeros(1, np.int32))
    suppressor = Suppressor(arena, count, overflowed)  # its buffers must outlive the work
    suppressor.queue(given[0], rule, given[1], out, wanted)
    np.testing.assert_array_equal(out.download(gpu, arena.stream)[: len(kept)], rows[kept])
    assert wanted.download(gpu, arena.stream)[0] == len(kept)
    assert overflowed.download(gpu, arena.stream)[0] == 0


@pytest.mark.parametrize(
    ("sure", "doubtful", "overflows"),
    [(MOST_KEPT, 9, False), (MOST_KEPT + 1, 0, True)],
)
def test_both_devices_tell_when_a_sure_row_has_no_room(gpu, sure, doubtful, overflows):
    corners = 30 * np.column_stack(np.divmod(np.arange(sure + doubtful), 70))
    logits = np.repeat(np.float32([2, -2]), [sure, doubtful])
    zeros = np.zeros(len(logits), int)
    rows = row.make_rows(np.hstack([corners, corners + 20]), logits, zeros, zeros)
    assert suppressed_with_limits(rows, Rule.NEVER, 0)[1] == overflows
    arena = Arena(gpu, gpu.stream())
    wanted, overflowed, limit = (arena.upload(np.zeros(1, np.int32)) for _ in range(3))
    given, out = arena.upload(rows), arena.empty((MOST_KEPT, row.WIDTH), "f4")
    suppressor = Suppressor(arena, len(rows), overflowed)
    suppressor.queue(given, Rule.NEVER, limit, out, wanted)
    assert overflowed.download(gpu, arena.stream)[0] == overflows


@pytest.mark.parametrize("count", [1, 2, 65, MOST_KEPT])
def test_the_running_sum_is_numpys(count):
    flags = np.random.default_rng(count).integers(2, size=(count, 3)).astype(np.float32)
    summed = arithmetic._running_sum(torch.from_numpy(flags))
    np.testing.assert_array_equal(summed, flags.cumsum(0))
