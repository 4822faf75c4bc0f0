"""A list of queries as an engine sees it: in an order of its own, whatever the user's was."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.engines.base import Cache
from jnn_deploy.engines.contract import Bound, Engine, Job
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.engines.finder.refining import refined
from jnn_deploy.engines.finder.verdicts import spots_of
from jnn_deploy.imaging.frames import AnyFrame, HostFrame
from jnn_deploy.imaging.rows import EXAMPLE, POSE, QUERY, SCORE, Rows
from jnn_deploy.query import Query, check_examples, names_of

log = logging.getLogger("jnn_deploy")
_ALIKE = 0.72  # the mean cosine of two examples' cells
_REFINED_FROM = 0.1


@dataclass(frozen=True)
class Binding:
    """So that no tie is settled by a query's place in the user's list."""

    bound: Bound
    queries: tuple[Query, ...]  # in the user's order
    order: NDArray[np.intp]  # for each of the engine's queries, its place in that
    look_alikes: tuple[str, str] | None

    @classmethod
    def of(
        cls, engine: Engine, queries: tuple[Query, ...], caches: Callable[[Query], list[Cache]]
    ) -> "Binding":
        check_examples(examples := sum(query.examples for query in queries))
        engine.check_room(examples)
        order = sorted(range(len(queries)), key=lambda n: (queries[n].name, queries[n].digest))
        bound = engine.bind([caches(queries[n]) for n in order])
        alike = _look_alikes(queries, [caches(q)[0] for q in queries]) if bound.bank else None
        return cls(bound, queries, np.array(order), alike)

    def thresholds(self, default: float) -> NDArray[np.float32]:
        own = [self.queries[n].conf for n in self.order]
        return np.array([default if conf is None else conf for conf in own], np.float32)

    def before_refining(self, job: Job) -> Job:
        """`refine` changes scores, so the engine must also give what is a little short."""
        return job._replace(conf=np.minimum(job.conf, _REFINED_FROM)) if job.search.refine else job

    def finished(self, rows: Rows, frame: AnyFrame | None, job: Job) -> Rows:
        """An engine's rows as the user gets them."""
        if job.search.refine:
            assert self.bound.bank
            rows = refined(rows, cast(HostFrame, frame), self.bound.bank, job.search)
            rows = rows[rows[:, SCORE] > job.conf[rows[:, QUERY].astype(int)]]
        rows = job.search.filtered(rows).copy()
        rows[:, QUERY] = self.order[rows[:, QUERY].astype(int)]
        return rows

    def spots(self, rows: Rows) -> Spots:
        """Where the verifier must look to see the things of these rows, which a user got."""
        bank = self.bound.bank
        assert bank
        queries = np.argsort(self.order)[rows[:, QUERY].astype(int)]
        return spots_of(rows[:, POSE], bank.example_of(queries, rows[:, EXAMPLE]), bank)

    def warn_of_look_alikes(self) -> bool:
        if self.look_alikes:
            log.warning(
                "The queries %s and %s look alike, so one thing may be reported as both. "
                "--exclusive (exclusive=True) keeps the better match.",
                *self.look_alikes,
            )
        return bool(self.look_alikes)


def _look_alikes(queries: Sequence[Query], caches: Sequence[Cache]) -> tuple[str, str] | None:
    """The closest pair, if it is close. `caches` has each query's first, from the finder."""
    cells = np.stack([cache["example_deep"].ravel() for cache in caches])
    gists = np.stack([cache["example_gist"][0, : cells.shape[1]] for cache in caches])
    names = np.array(names_of(queries))
    untold = np.array([not query.unlike for query in queries])
    likeness = gists @ cells.T * (names[:, None] != names) * (untold[:, None] & untold)
    first, second = sorted(np.unravel_index(likeness.argmax(), likeness.shape))
    return (str(names[first]), str(names[second])) if likeness.max() > _ALIKE else None
