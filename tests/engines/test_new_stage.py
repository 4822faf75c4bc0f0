"""A new stage takes one class and a row of `STAGES`. docs/extending.md walks through it."""

import numpy as np

from jnn_deploy.geometry import rows as row
from jnn_deploy.search import stages
from jnn_deploy.search.stage import Stage
from tests.support import spots


class NothingRed(Stage):
    """Drops the boxes whose centre pixel is red."""

    reads_pixels = True

    def is_needed(self):
        return True

    def __call__(self, frame, rows):
        x, y = rows[:, row.POSE][:, :2].astype(int).T
        is_red = np.all(frame[y, x] == spots.COLOURS["red"], axis=1)
        return rows[~is_red]


def test_a_stage_gets_the_frame_as_it_was_submitted_and_runs_in_its_turn(spotter, monkeypatch):
    frame = spots.frame(red=(0, 0), blue=(2, 3))
    frame[48:, 32:48] += 20  # so that the blue box scores less
    queries = [spots.query("red"), spots.query("blue")]
    assert spotter.detect(frame, queries, max_det=1).names == ["red"]
    monkeypatch.setattr(stages, "STAGES", [NothingRed, *stages.STAGES])
    pending = spotter.submit(frame, queries, max_det=1)
    frame[:] = 0
    assert pending.wait().names == ["blue"]
