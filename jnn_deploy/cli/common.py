"""What every command shares: how it reports, and how its flags are put together."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from jnn_deploy.cli.values import ModelPath, RecognizerPath
from jnn_deploy.engines import BACKENDS, PRECISIONS
from jnn_deploy.errors import JnnError, printable
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.redaction import redacted

CommandFunction = Callable[..., object]
Decorator = Callable[[CommandFunction], CommandFunction]

POSITIVE = click.IntRange(min=1)
KILLED_BY_SIGNAL = 128  # a shell's exit status for that, to which the signal's number is added
_BROKEN_PIPE = 141  # that sum for SIGPIPE
_USAGE_ERROR = 2
_PIPED_TABLE_WIDTH = 400  # so that no cell is folded for a program that reads it


def say(line: str) -> None:
    """On stderr, with addresses cut down to their hosts, and no control character."""
    print(printable(redacted(line)), file=sys.stderr, flush=True)


class LeftOut:
    """Files that could not be read. Each is told of at once, and the command fails at its end."""

    def __init__(self) -> None:
        self._errors: list[JnnError] = []

    def add(self, error: JnnError) -> None:
        self._errors.append(error)
        say(f"Warning: {error}")

    def raise_if_any(self) -> None:
        fail_for_left_out(self._errors)


def fail_for_left_out(errors: Sequence[JnnError]) -> None:
    """At a command's end, with an error for each file that it could not read."""
    if errors:
        files = f"{len(errors):,} files" if len(errors) > 1 else "one file"
        raise JnnError(f"the work is done without {files}. {errors[0].cause}", errors[0].fix)


def print_table(
    header: Sequence[str], rows: Mapping[str, Sequence[str]] | Sequence[Sequence[str]]
) -> None:
    """On stdout, with every cell as plain text. A mapping's keys are the first column."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if isinstance(rows, Mapping):
        rows = [(name, *cells) for name, cells in rows.items()]
    columns = (Column(Text(printable(name)), overflow="fold") for name in header)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_header=any(header), pad_edge=False, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_TABLE_WIDTH)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), end="\n\n", flush=True)


class Command(click.Command):
    """A user's mistake ends as a line on stderr. SIGTERM unwinds as Ctrl-C does."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        settings["context_settings"] = {
            "help_option_names": ["-h", "--help"],
            "max_content_width": 100,
        }
        super().__init__(name, **settings)
        click.version_option(package_name="jnn-deploy", message="jnn-deploy %(version)s")(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _open_closed_streams()
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _exit_for_usage(ctx, error)

    def invoke(self, ctx: click.Context) -> object:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _logging_to_stderr(), on_signals(_exit_for_signal):
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader has what it wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_BROKEN_PIPE)
        except click.UsageError as error:
            _exit_for_usage(ctx, error)
        except JnnError as error:
            say(f"Error: {error}")
        except OSError as error:
            path = f"{error.filename}: " if error.filename else ""
            say(f"Error: {path}{error.strerror or error}: check the path and the disk")
        except MemoryError:
            say("Error: out of memory: use fewer queries, or smaller pictures or batches")
        return ctx.exit(1)


def _exit_for_usage(ctx: click.Context, error: click.UsageError) -> NoReturn:
    say(f"Error: {error.format_message()} See {ctx.info_name} --help.")
    ctx.exit(_USAGE_ERROR)


def _open_closed_streams() -> None:
    """A closed descriptor would be given to the next file opened, and libraries write to 2."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log = logging.getLogger("jnn_deploy")
    earlier_level = log.level
    handler = _Stderr()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier_level)
        log.propagate = True


def _exit_for_signal(number: int) -> None:
    sys.exit(KILLED_BY_SIGNAL + number)


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Ctrl-C and SIGTERM call `handle` with the signal's number."""
    earlier_handlers = {
        number: signal.signal(number, lambda number, frame: handle(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def options(*decorators: Decorator) -> Decorator:
    """Several flags as one decorator."""

    def decorate(function: CommandFunction) -> CommandFunction:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def group(argument: str, build: Callable[..., object], *flags: Decorator) -> Decorator:
    """Flags that reach a command as one object: its `argument` is `build(**their_values)`."""
    add_flags = options(*flags)
    only_these = click.command()(add_flags(lambda: None))
    names = {parameter.name for parameter in only_these.params}

    def decorate(function: CommandFunction) -> CommandFunction:
        @functools.wraps(function)
        def with_group(**values: object) -> object:
            own = {name: value for name, value in values.items() if name in names}
            others = {name: value for name, value in values.items() if name not in names}
            return function(**others, **{argument: build(**own)})

        return add_flags(with_group)

    return decorate


def those_given(**values: object) -> dict[str, object]:
    """A `group`'s values without those of the flags that were left out."""
    return {name: value for name, value in values.items() if value is not None}


model_option = click.option(
    "--engine",
    "model",
    type=ModelPath(),
    help="The model: a .json, .onnx, .trt, a checkpoint, or kinds. Default: the finder.",
)
identity_option = click.option(
    "--identity",
    type=RecognizerPath(),
    help="The recognizer for --match instance. Default: the one that jnn-export identity fetches.",
)
device_option = click.option(
    "--device",
    default="auto",
    metavar="[auto|cpu|cuda|cuda:N]",
    help="Where the model runs. Default: a GPU if one works, and else the CPU.",
)
machine_options = options(
    click.option(
        "--backend",
        type=click.Choice(["auto", *BACKENDS]),
        default="auto",
        help="The library that runs the model. Default: the fastest that is installed.",
    ),
    device_option,
    click.option(
        "--threads",
        type=POSITIVE,
        help="Threads for a model on the CPU. Default: one for each core.",
    ),
)
engine_options = options(
    machine_options,
    click.option(
        "--precision",
        type=click.Choice(["auto", *PRECISIONS]),
        default="auto",
        help="The number format. Default: the fastest that the bundle allows.",
    ),
)
engine_group = group("engine", EngineChoice, engine_options)
