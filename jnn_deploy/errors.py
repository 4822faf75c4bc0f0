"""The exceptions that users see, and the check for optional packages."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType

from jnn_deploy.redaction import redacted

_LONGEST_QUOTE = 300  # characters of a library's message


class JnnError(Exception):
    """Something the user can put right. Raised as `JnnError(cause, fix)`."""

    def __init__(self, *parts: object) -> None:
        # Here, since an address may have been given wherever a path or a name was expected.
        super().__init__(*(redacted(part) if isinstance(part, str) else part for part in parts))

    @property
    def cause(self) -> str:
        """What went wrong, without the advice on how to put it right."""
        return str(self.args[0]) if self.args else ""

    @property
    def fix(self) -> str:
        """The advice, or an empty text."""
        return str(self.args[1]) if len(self.args) > 1 else ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.fix}" if self.fix else self.cause


class DeviceError(JnnError):
    """The GPU failed. CUDA does not recover from most faults, so the process has to end."""


def check_query_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            fix = f"did you mean {nearest[0]!r}?" if nearest else "check its spelling"
            raise JnnError(f"there is no query named {name!r}", fix)


def install_hint(extra: str) -> str:
    return f"run pip install '.[{extra}]' in the jnn-deploy folder"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JnnError(f"{purpose} needs {module} ({error})", install_hint(extra)) from error


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(_escaped(character) for character in text)


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return ascii(character)[1:-1]  # without the quotes


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[0][:_LONGEST_QUOTE].rstrip(". ")
