"""How long work tells its caller where it stands."""

from collections.abc import Callable

Say = Callable[[str], None]
Progress = Callable[[int, int], None]  # how much is done, and of how much


def unwatched(done: int, total: int) -> None:
    """The `Progress` of work that nobody follows."""
