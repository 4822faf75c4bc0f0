"""Whatever the library says, the page names no flag, command or route."""

import ast

import pytest

from tests.support import spots
from tests.support.browser import BOTH_WIDTHS
from tests.support.commands import ROOT
from tests.support.server_page import (
    TERMINAL_TALK,
    encoded,
    expect,
    open_picture,
    opened_page,
    page_server,
    plates,
)

pytestmark = [pytest.mark.slow, BOTH_WIDTHS]
SERVED = "counting detector.py imaging index methods query search serve".split()
KEPT_WHOLE = [
    "An example of --odd looks like ordinary background. Give a sharper picture.",
    "Left out, having changed since they were indexed: jnn-photos/a--b.png and 2 more.",
]


def library_advice():
    """Each string of the server's packages that speaks as to a terminal."""
    for name in SERVED:
        root = ROOT / "jnn_deploy" / name
        for path in [root] if root.is_file() else sorted(root.rglob("*.py")):
            yield from filter(TERMINAL_TALK.search, strings_in(ast.parse(path.read_text())))


def strings_in(node):
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "7" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def test_the_cause_stays_and_advice_for_a_terminal_goes(width):
    warnings = [f"Cause {n}: {advice}" for n, advice in enumerate(library_advice())]
    assert len(warnings) > 20
    with page_server(spots.detector()) as client, opened_page(client, width) as page:
        client.put("/queries/red", content=encoded(spots.query("red").pictures[0]))
        reply = {"detections": [], "warnings": [*KEPT_WHOLE, *warnings]}
        page.route("**/detect?*", lambda route: route.fulfill(json=reply))
        open_picture(page, plates().picture)
        expect(page.locator("#warnings")).to_contain_text("Cause 0")
        lines = page.inner_text("#warnings").splitlines()
    assert lines[:2] == KEPT_WHOLE
    for number, line in enumerate(lines[2:]):
        assert line.startswith(f"Cause {number}")
        assert not TERMINAL_TALK.search(line)
