"""Writes docs/commands.md and docs/api.md from the code. A test fails if they are out of date.

The Python names that it lists are those which tests/formats/api.json promises to keep.
"""

import ast
import importlib
import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import click

from jnn_deploy.options.index import IndexOptions
from jnn_deploy.options.model import declared
from jnn_deploy.options.query import QueryOptions
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions

ROOT = Path(__file__).parents[1]
_NOTE = "<!-- Written by scripts/reference.py. Change the code, and run that again. -->"
_OPTIONS = {
    "QueryKeywords": QueryOptions,
    "SearchKeywords": Search,
    "StreamKeywords": StreamOptions,
    "IndexKeywords": IndexOptions,
}


def pages() -> dict[Path, str]:
    return {
        ROOT / "docs" / "commands.md": "\n\n".join(_commands_page()) + "\n",
        ROOT / "docs" / "api.md": "\n\n".join(_api_page()) + "\n",
    }


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _commands_page() -> Iterator[str]:
    scripts = distribution("jnn-deploy").entry_points.select(group="console_scripts")
    commands = {name: scripts[name].load() for name in sorted(scripts.names)}
    yield f"# Commands and flags\n\n{_NOTE}"
    yield "Every command also takes `--help` and `--version`."
    yield ", ".join(f"[`{name}`](#{name})" for name in commands)
    for name, command in commands.items():
        context = click.Context(command, info_name=name)
        yield f"## {name}"
        yield f"    {name} {' '.join(command.collect_usage_pieces(context))}"
        yield inspect.cleandoc(command.help)
        flags = [each for each in command.params if isinstance(each, click.Option)]
        rows = [_flag_row(flag) for flag in flags if flag.name != "version" and not flag.hidden]
        if rows:
            yield _table(["flag", "meaning"], rows)


def _flag_row(flag: click.Option) -> list[str]:
    usage = " / ".join([*flag.opts, *flag.secondary_opts])
    if flag.metavar:
        usage += f" {flag.metavar}"
    elif isinstance(flag.type, click.Choice):
        usage += f" {'|'.join(flag.type.choices)}"
    elif not flag.is_flag:
        usage += f" {flag.type.name.removesuffix(' range').upper()}"
    meaning = flag.help or ""
    if flag.show_default:
        meaning += f" Default: {flag.default}."
    if flag.required:
        meaning += " Required."
    if flag.multiple:
        meaning += " May be repeated."
    return [f"`{usage}`", meaning]


def _api_page() -> Iterator[str]:
    members_of = defaultdict[str, list[str]](list)
    for name in json.loads((ROOT / "tests" / "formats" / "api.json").read_text()):
        if name.startswith("jnn_deploy."):
            owner, _, member = name.rpartition(".")
            members_of[owner].append(member)
    functions = members_of.pop("jnn_deploy")
    yield f"# Python reference\n\n{_NOTE}"
    yield "[Using it from Python](python.md) is the guide. Names that are not here may change."
    for name in functions:
        yield f"## jnn_deploy.{name}"
        yield _code(_function_stub(getattr(importlib.import_module("jnn_deploy"), name)))
    for owner in sorted(members_of, key=lambda name: (name.count("."), name)):
        module, _, name = owner.rpartition(".")
        yield f"## {owner}"
        yield _code(_class_stub(getattr(importlib.import_module(module), name), members_of[owner]))
    yield "## Options"
    yield "These are the `**options` above. `StreamKeywords` includes all of `SearchKeywords`."
    for title, model in _OPTIONS.items():
        yield f"### {title}"
        options = declared(model).items()
        rows = [[f"`{name}`", f"`{each.default!r}`", each.help] for name, each in options]
        yield _table(["option", "default", "meaning"], rows)


def _code(text: str) -> str:
    return f"```python\n{text}\n```"


def _class_stub(cls: type, members: list[str]) -> str:
    parts = [_docstring(cls)]
    fields = [line for line in _field_lines(cls) if line.partition(":")[0] in members]
    parts.append("\n".join(fields))
    for name in sorted(members, key=lambda name: name != "__init__"):
        member = inspect.getattr_static(cls, name, None)
        # A property, a cached one and a class method each keep their function under another name.
        for attribute in ("fget", "func", "__func__"):
            member = getattr(member, attribute, member)
        if inspect.isfunction(member) and member.__code__.co_filename.endswith(".py"):
            parts.append(_function_stub(member))
    body = "\n\n".join(filter(None, parts))
    base = "(Exception)" if issubclass(cls, Exception) else ""
    return f"class {cls.__name__}{base}:\n{textwrap.indent(body, '    ')}"


def _field_lines(cls: type) -> Iterator[str]:
    """As its source has them, with their comments and without their defaults."""
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("jnn_deploy"):
            continue
        source = inspect.getsource(base)
        (definition,) = ast.parse(source).body
        assert isinstance(definition, ast.ClassDef)
        for node in definition.body:
            if isinstance(node, ast.AnnAssign):
                _, _, comment = source.splitlines()[node.lineno - 1].partition("  # ")
                line = f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}"
                yield f"{line}  # {comment}" if comment else line


def _function_stub(function: Any) -> str:
    source = textwrap.dedent(inspect.getsource(function))
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    header = source.splitlines()[: definition.body[0].lineno - 1]
    docstring = textwrap.indent(_docstring(function), "    ")
    return "\n".join([*header, docstring]) if docstring else "\n".join(header) + " ..."


def _docstring(thing: Any) -> str:
    """Only one that its source has. A dataclass makes one up."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    assert isinstance(definition, ast.ClassDef | ast.FunctionDef)
    text = ast.get_docstring(definition)
    if not text:
        return ""
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
