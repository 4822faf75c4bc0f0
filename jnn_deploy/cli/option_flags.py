"""The flags for search, query and stream options, derived from the models in `options/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import click

from jnn_deploy.cli.common import Decorator, group
from jnn_deploy.cli.values import BOX_METAVAR, Numbers, PerQuery
from jnn_deploy.options.model import Option, offered
from jnn_deploy.options.query import QueryKeywords, QueryOptions
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.options.values import Box, BoxList, Descriptions, Number, OneOf, Switch, Values


def flags_of(model: type) -> list[Decorator]:
    """A flag that is left out gives None, False or (), so the defaults stay in the model."""
    return [_flag(name, option) for name, option in offered(model).items()]


def flag_for(name: str, option: Option) -> str:
    return option.flag or "--" + name.replace("_", "-")


def _flag(name: str, option: Option) -> Decorator:
    flag = flag_for(name, option)
    if isinstance(option.values, Switch) and option.default is None:  # the model chooses
        return click.option(f"{flag}/--no-{flag[2:]}", name, default=None, help=option.help)
    if isinstance(option.values, Switch):
        return click.option(flag, name, is_flag=True, help=option.help)

    value_type = _click_type(option.values)
    metavar = option.metavar or _metavar(option.values)
    multiple = isinstance(option.values, (BoxList, Descriptions))
    help = option.help
    if option.default:
        default = f"{option.default:g}" if isinstance(option.default, float) else option.default
        help += f" Default: {default}."
    if option.per_query:
        value_type = PerQuery(value_type)
        metavar = f"[NAME=]{metavar or 'VALUE'}"
        multiple = True
        help += " With NAME=, for that query alone."
    return click.option(flag, name, type=value_type, metavar=metavar, multiple=multiple, help=help)


def _click_type(values: Values) -> click.ParamType:
    if isinstance(values, Number) and values.whole:
        most = None if values.most is None else int(values.most)
        return click.IntRange(int(values.least), most, min_open=values.excludes_least)
    if isinstance(values, Number):
        return click.FloatRange(values.least, values.most, min_open=values.excludes_least)
    if isinstance(values, OneOf):
        return click.Choice(values.choices)
    if isinstance(values, (Box, BoxList)):
        return Numbers(float)
    return click.STRING


def _metavar(values: Values) -> str | None:
    if isinstance(values, OneOf):
        return "|".join(values.choices)
    if isinstance(values, (Box, BoxList)):
        return BOX_METAVAR
    return None


@dataclass(frozen=True)
class SearchFlags:
    options: Search
    conf_by_query: Mapping[str, float]  # from --conf NAME=F

    @classmethod
    def of(cls, conf: Sequence[tuple[str | None, float]], **others: object) -> "SearchFlags":
        conf_for_all = dict(conf).get(None)
        return cls(
            options=Search.of({"conf": conf_for_all, **others}),
            conf_by_query={name: value for name, value in conf if name is not None},
        )


@dataclass(frozen=True)
class QueryFlags:
    """As they were typed. `cli.queries.read_settings` opens the files that they name."""

    match: Mapping[str | None, str]  # by the query's name; None stands for every query
    texts: Sequence[str]  # each [NAME=]WORDS
    unlike: Sequence[str]  # each NAME=PATH
    appearance: QueryKeywords  # the other options, where their flags were given

    @classmethod
    def of(
        cls,
        match: Sequence[tuple[str | None, str]],
        words: Sequence[str],
        unlike: Sequence[str],
        **others: object,
    ) -> "QueryFlags":
        # A flag that was left out must not undo what a saved query has.
        given = {
            name: value
            for name, value in others.items()
            if value is not None and value is not False
        }
        return cls(dict(match), texts=words, unlike=unlike, appearance=cast(QueryKeywords, given))


def _stream_options(**values: object) -> StreamOptions:
    return StreamOptions.of(values)


search_group = group("search", SearchFlags.of, *flags_of(Search))
stream_group = group("stream_options", _stream_options, *flags_of(StreamOptions))
query_group = group(
    "query_flags",
    QueryFlags.of,
    *flags_of(QueryOptions),
    click.option(
        "--unlike",
        multiple=True,
        metavar="NAME=PATH",
        help="A negative example: a picture of what the query NAME must not match.",
    ),
)
query_option = click.option(
    "--query",
    "query_arguments",
    multiple=True,
    metavar="[NAME=]PATH",
    help="An example picture, a saved query, or a folder with a file or sub-folder for each query. "
    "photo.jpg#X1,Y1,X2,Y2 cuts one out, and clip.mp4@SECONDS#X1,Y1,X2,Y2 does so from video, "
    "and plan.pdf@PAGE#X1,Y1,X2,Y2 from a PDF. "
    "A repeated NAME adds an example.",
)
