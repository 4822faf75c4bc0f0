"""Settings that a command applies to its queries, wherever those came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.options.query import QueryKeywords
from jnn_deploy.query.model import Query


@dataclass(frozen=True)
class QuerySettings:
    """Settings for a list of queries: some for all, and the rest by name."""

    # For every query that is matched by appearance: rotation, turns and the like.
    appearance: QueryKeywords = field(default_factory=lambda: QueryKeywords())
    conf: Mapping[str, float] = field(default_factory=dict)
    unlike: Mapping[str, Query] = field(default_factory=dict)
    match: Mapping[str | None, str] = field(default_factory=dict)  # None: every query with pictures
    texts: Sequence[Query] = ()  # further queries, or words for the query of the same name

    def applied(self, queries: Sequence[Query]) -> list[Query]:
        queries = self._with_texts(queries)
        mentioned = [*self.conf, *self.unlike, *(name for name in self.match if name)]
        check_query_names(mentioned, [query.name for query in queries])
        applied = [self._applied(query) for query in queries]
        if self.match.get(None) == "instance" and applied and not any(q.pictures for q in applied):
            raise JnnError("--match instance needs a picture", "give one with --query")
        return applied

    def _with_texts(self, given: Sequence[Query]) -> list[Query]:
        queries = list(given)
        for text in self.texts:
            names = [query.name for query in queries]
            if text.name in names:
                index = names.index(text.name)
                queries[index] = queries[index].joined(text)
            else:
                queries.append(text)
        return queries

    def _applied(self, query: Query) -> Query:
        query = Query.of(
            query,
            conf=self.conf.get(query.name),
            unlike=self.unlike.get(query.name),
            match=self._match_for(query),
        )
        if query.match == "kind":
            return query
        return Query.of(query, **self.appearance)

    def _match_for(self, query: Query) -> str | None:
        """None leaves the query's own."""
        if query.name in self.match:
            return self.match[query.name]
        if not query.pictures:
            return None
        for_all = self.match.get(None)
        if query.words and for_all == "appearance":
            return None  # words cannot be matched so
        return for_all
