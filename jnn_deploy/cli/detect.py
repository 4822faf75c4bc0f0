"""jnn-detect."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common, events, option_flags
from jnn_deploy.cli.option_flags import QueryFlags, SearchFlags
from jnn_deploy.cli.values import PATH
from jnn_deploy.errors import DeviceError, JnnError
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.options.model import as_keywords, offered
from jnn_deploy.options.stream import StreamOptions

if TYPE_CHECKING:
    from jnn_deploy.cli.outputs import Outputs
    from jnn_deploy.events.regions import Regions
    from jnn_deploy.events.watching import Events
    from jnn_deploy.outputs.sinks import Sink
    from jnn_deploy.search.bound import BoundSearch
    from jnn_deploy.streaming.stream import Stream

NOTHING_FOUND = 3  # the exit status with --require
_MOST_COUNTED_CLIPS = 50  # with more, the progress bar has no total


@click.command("jnn-detect", cls=common.Command)
@click.argument("sources", nargs=-1, metavar="[NAME=]SOURCE...")
@click.option("--index", type=PATH, help="Search what jnn-index has stored, in place of sources.")
@click.option(
    "--top",
    type=common.POSITIVE,
    metavar="N",
    help="With --index: the N best matches, whatever their score unless --conf is given too.",
)
@common.model_option
@common.identity_option
@option_flags.query_option
@option_flags.query_group
@click.option(
    "--save",
    type=PATH,
    help="Save a video, a picture, a PDF or a folder, with boxes or with --blur.",
)
@click.option("--jsonl", type=PATH, help="Write a line of JSON for each frame; - is stdout.")
@click.option(
    "--summary", type=PATH, help="Write each query's screen time, as this name's .csv and .html."
)
@click.option("--show", is_flag=True, help="Show the results in a window. Q closes it.")
@events.regions_group
@events.delivery_group
@option_flags.search_group
@click.option("--require", is_flag=True, help=f"Exit with {NOTHING_FOUND} if nothing is found.")
@option_flags.stream_group
@common.engine_group
@click.option("--ray", metavar="ADDRESS", help="Spread files over this cluster, into --jsonl DIR.")
@click.option("--force", is_flag=True, help="Replace existing outputs.")
def main(
    sources: tuple[str, ...],
    index: Path | None,
    top: int | None,
    model: Path | None,
    identity: Path | None,
    query_arguments: tuple[str, ...],
    query_flags: QueryFlags,
    save: Path | None,
    jsonl: Path | None,
    summary: Path | None,
    show: bool,
    regions: Regions,
    delivery: events.Delivery,
    search: SearchFlags,
    require: bool,
    stream_options: StreamOptions,
    engine: EngineChoice,
    ray: str | None,
    force: bool,
) -> None:
    """Find each query in images, PDFs, folders, videos, webcams (0) and RTSP or HTTP streams.

    In --save and --jsonl, {source} stands for the source's name and %Y %m %d %H %M %S for the time
    in UTC, so that files roll over.
    """
    from jnn_deploy.bundle import model_files
    from jnn_deploy.cli.outputs import Outputs
    from jnn_deploy.cli.queries import read_queries, read_settings, split_name
    from jnn_deploy.detector import Detector
    from jnn_deploy.sources.readers import Source, open_sources

    _check_sources(sources, index, top, ray, stream_options)
    outputs = Outputs(
        save=save,
        jsonl=jsonl,
        summary=summary,
        show=show,
        blur=stream_options.blur,
        force=force,
        regions=regions,
        delivery=delivery,
    )
    stream_options = replace(
        stream_options, track=stream_options.track or outputs.makes_events, audio=save is not None
    )
    settings, unlike_files = read_settings(query_flags, search, stream_options.dpi)
    named_sources = [Source(origin, name) for name, origin in map(split_name, sources)]
    readers = open_sources(named_sources, stream_options.stride, stream_options.recursive)
    left_out = common.LeftOut()
    queries, query_files = read_queries(query_arguments, stream_options.dpi, left_out.add)
    queries = settings.applied(queries)
    if not queries:
        raise JnnError("there is nothing to look for", "give --query PICTURE or --text WORDS")
    if identity and not any(query.match == "instance" for query in queries):
        raise JnnError("--identity is for queries by instance", "add --match instance")

    if ray:
        from jnn_deploy.cluster.sweep import sweep

        if require:
            raise JnnError("--require does not go with --ray", "look at the result files instead")
        with progress_bar("files") as progress:
            sweep(
                ray,
                readers,
                queries,
                results=outputs.for_cluster(),
                model=model,
                recognizer=identity,
                engine=engine,
                search=search.options,
                options=stream_options,
                force=force,
                progress=progress,
            )
        left_out.raise_if_any()
        return

    identity_files = model_files(identity) if identity else []
    inputs = [*query_files, *unlike_files, *identity_files]
    if index:
        outputs.check_for_index(top)
    else:
        outputs.check(readers, inputs, model)
    with Detector(model, identity=identity, **engine._asdict()) as detector:
        if index:
            from jnn_deploy.cli.index_search import search_index

            found_any = search_index(index, detector, queries, search, top, outputs, inputs)
        else:
            stream = detector.stream(
                readers, queries, **as_keywords(search.options), **as_keywords(stream_options)
            )
            found_any = _run(stream, outputs)
    left_out.raise_if_any()
    if require and not found_any:
        sys.exit(NOTHING_FOUND)


def _check_sources(
    sources: Sequence[str],
    index: Path | None,
    top: int | None,
    ray: str | None,
    stream_options: StreamOptions,
) -> None:
    if index is None:
        if not sources:
            raise click.UsageError("Missing argument '[NAME=]SOURCE...'.")
        if top:
            raise JnnError("--top is for an index", "give --index, or use --max-det")
        return
    if sources:
        raise JnnError(
            f"--index searches all that the index holds, and {sources[0]} is given too",
            "put several words in quotes, or add that source with jnn-index",
        )
    # --dpi stays, since it is also for an example that is cut from a PDF.
    given = [name for name in as_keywords(stream_options) if name != "dpi"]
    flags = [option_flags.flag_for(name, offered(StreamOptions)[name]) for name in given]
    if ray:
        flags.append("--ray")
    if flags:
        raise JnnError(f"{flags[0]} does not go with --index", "leave it out")


def _run(stream: Stream, outputs: Outputs) -> bool:
    """Write the stream to the outputs. Returns whether anything was found."""
    from jnn_deploy.cli.answer import Answer
    from jnn_deploy.cli.misses import Misses

    answer = Answer()
    misses = Misses(stream.search)
    signals: list[int] = []

    def stop(number: int) -> None:  # between two results, so that every file ends whole
        signals.append(number)
        stream.stop()

    with common.on_signals(stop), ExitStack() as stack, stream:
        sinks = [stack.enter_context(sink) for sink in outputs.sinks(stream)]
        found_any, failure = _feed(stream, [*sinks, answer, misses])
        if stream.stopped_early:
            for sink in sinks:
                sink.close(keep=False)
    if _has_video(stream) and stream.counters.frames:
        common.say(f"{stream.counters.frames} frames: {stream.counters}")
    answer.tell(_events_of(sinks))
    misses.tell()
    _tell_of_blur(stream.search)
    if failure:
        raise failure
    if signals:
        sys.exit(common.KILLED_BY_SIGNAL + signals[0])
    return found_any


def _events_of(sinks: Sequence[Sink]) -> Events | None:
    from jnn_deploy.outputs.event_sink import EventSink

    return next((sink.events for sink in sinks if isinstance(sink, EventSink)), None)


def _tell_of_blur(search: BoundSearch) -> None:
    if search.conf != search.reported_conf:
        common.say(
            f"Weaker candidates are blurred too, down to a score of {search.options.blur_conf:g}. "
            "With --conf, only those above it are."
        )


def _feed(stream: Stream, sinks: Sequence[Sink]) -> tuple[bool, JnnError | None]:
    """Whether anything was found, and the error for the sources that failed.

    That error is returned, not raised, so that the sinks keep what the other sources gave.
    """
    from jnn_deploy.outputs.feeding import Feeder
    from jnn_deploy.search.result import Result

    feeder = Feeder(sinks, len(stream.readers))
    found_any = False
    on_terminal = sys.stderr.isatty()
    takes_long = _has_video(stream) or len(stream.readers) > 1
    with progress_bar("frames", shown=takes_long) as progress:
        total = _expected_frames(stream) if on_terminal else None
        items = stream.events()
        while True:
            try:
                item = next(items)
            except StopIteration:
                return found_any, feeder.error
            except DeviceError:
                raise
            except JnnError as error:
                if feeder.error:
                    common.say(f"Error: {feeder.error}")
                return found_any, error
            if isinstance(item, Result) and len(item.detections) > 0:
                found_any = True
            feeder.take(item)
            if on_terminal:
                progress(stream.counters.frames, total, str(stream.counters))


def _has_video(stream: Stream) -> bool:
    return not all(reader.still for reader in stream.readers)


def _expected_frames(stream: Stream) -> int | None:
    """None if that is not known, or would take long to find out."""
    clips = [reader for reader in stream.readers if not reader.still]
    paths = [clip.path for clip in clips if clip.path]
    if len(paths) < len(clips) or len(clips) > _MOST_COUNTED_CLIPS:
        return None
    total = len(stream.readers) - len(clips)
    if paths:
        from jnn_deploy.sources.decoding import count_frames  # it loads FFmpeg

        total += sum(count_frames(path, stream.options) or 0 for path in paths)
    return total or None
