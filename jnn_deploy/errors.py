"""The exceptions that users see, and the check for optional packages."""

import difflib
import importlib
import re
from collections.abc import Collection, Iterable
from types import ModuleType


class JnnError(Exception):
    """Something the user can put right. Raised as `JnnError(cause, fix)`."""

    @property
    def cause(self) -> str:
        """For when the program has dealt with the matter itself."""
        return str(self.args[0]) if self.args else ""

    @property
    def fix(self) -> str:
        return str(self.args[1]) if len(self.args) > 1 else ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.fix}" if self.fix else self.cause


class DeviceError(JnnError):
    """The GPU failed. CUDA does not recover from most faults, so the process has to end."""


def check_query_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            fix = f"did you mean {nearest[0]!r}?" if nearest else "check its spelling"
            raise JnnError(f"there is no query named {name!r}", fix)


def install_hint(extra: str) -> str:
    return f"run pip install '.[{extra}]' in the jnn-deploy folder"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JnnError(f"{purpose} needs {module} ({error})", f"{install_hint(extra)}") from error


def redacted(text: str) -> str:
    """Without the passwords of any addresses in it."""
    text = re.sub(r"\b([a-z][a-z0-9+.-]+:/+[^:/\s]*):.*@", r"\1:***@", text)
    secret = r"\w*(?:pass|pwd|token|key|secret|auth|sig|credential)[\w-]*"
    return re.sub(rf"(?i)([?&;/_]{secret}=)[^&;\s]+", r"\1***", text) if ":/" in text else text


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
