"""The list of queries that one search looks for."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

from jnn_deploy.errors import JnnError
from jnn_deploy.query.examples import check_examples
from jnn_deploy.query.model import Query


def listed(queries: Query | Sequence[Query]) -> tuple[Query, ...]:
    """From one query or a list of them, as a user gave it."""
    given = tuple(queries) if isinstance(queries, (list, tuple)) else (queries,)
    if given:
        check_examples(len(given))
    for query in given:
        if not isinstance(query, Query):
            raise JnnError(
                f"expected a Query, got {type(query).__name__}",
                "pass a picture to encode() first, or words to describe()",
            )
    return cast(tuple[Query, ...], given)


def names_of(queries: Sequence[Query]) -> list[str]:
    """Made-up names that clash get a number. Queries that were given one name keep it."""
    taken = Counter(query.name for query in queries if query.named)
    names = []
    for query in queries:
        name = query.name
        number = 1
        while not query.named and taken[name]:
            number += 1
            name = f"{query.name} {number}"
        taken[name] += 1
        names.append(name)
    return names
