"""Choosing pages, and the numbers and the legend of a marked sheet."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jnn_deploy import JnnError
from jnn_deploy.options.pages import PageRanges, page_indices
from jnn_deploy.sources.pdf import Document
from tests.support import pdfs, spots
from tests.support.commands import refuses, succeeds

pypdf = pytest.importorskip("pypdf")
pdfium = pytest.importorskip("pypdfium2")
RED = "0.863 0 0 rg"
# On a page of 400 points: three red cells, a green one, and text in a corner.
CELLS = f"{RED} 200 300 100 100 re 0 200 100 100 re 0 300 100 100 re f"
CELLS += " 0 0.863 0 rg 300 200 100 100 re f"
NOTES = "0 g 0 0 200 30 re f"
PAGE = "/Contents 3 0 R/MediaBox[0 0 400 400]"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jnn_deploy.detector.Detector", lambda *a, **k: spots.detector())
    for name in spots.COLOURS:
        spots.query(name).pictures[0].save(f"{name}.png")
    return tmp_path


def detect(*arguments):
    return succeeds("detect", "--query", "red.png", "--dpi", 72, *arguments)


def words_on(path, page):
    return pdfium.PdfDocument(path)[page].get_textpage().get_text_range().split()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(0, 5)), min_size=1, max_size=4),
    st.sampled_from(["-", " - ", "\u2013"]),
    st.sampled_from([",", ", ", " "]),
)
def test_ranges_as_people_type_them(ranges, dash, comma):
    text = comma.join(f"{n}{dash}{n + more}" if more else str(n) for n, more in ranges)
    wanted = {page - 1 for n, more in ranges for page in range(n, n + more + 1)}
    assert page_indices(PageRanges().checked(text, "pages"), 25, "a") == sorted(wanted)


@pytest.mark.parametrize("given", ["", "0", "5-3", "a", "1.5", "-2", "1-2-3", [], [0], True])
def test_what_is_no_choice_of_pages_is_refused(given):
    with pytest.raises(JnnError, match="1,3-5"):
        PageRanges().checked(given, "pages")


def test_only_the_chosen_pages_are_searched(spotter):
    pdfs.write("a.pdf", [PAGE] * 5, [pdfs.stream(CELLS)])
    pages = [Image.fromarray(spots.frame()) for _ in range(5)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    done = detect("a.pdf", "a.tif", "red.png", "--pages", "4-,2", "--jsonl", "-")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["source"], line["frame"]) for line in lines] == [
        *((name, page) for name in ("a.pdf", "a.tif") for page in (1, 3, 4)),
        ("red.png", 0),
    ]
    assert [r.index for r in spotter.stream("a.pdf", spots.query("red"), pages=[3, 1])] == [0, 2]
    command = "detect", "--query", "red.png", "--pages"
    assert "no page 999999999: give pages from 1 to 5" in refuses(*command, "1-999999999", "a.pdf")
    assert "no source is a PDF" in refuses(*command, "1", "red.png")


def test_marks_are_numbered_in_reading_order_and_each_page_has_the_totals():
    blank = "/MediaBox[0 0 400 400]"
    pdfs.write("a.pdf", [PAGE, blank, PAGE, PAGE], [pdfs.stream(f"{CELLS} {NOTES}")])
    queries = "--query", "(é) Tj 门=green.png", "--query", "blue.png"
    detect("a.pdf", *queries, "--pages", "1-3", "--save", "m.pdf")
    marks = [mark.get_object() for mark in pypdf.PdfReader("m.pdf").pages[0].annotations]
    corners = {mark["/Contents"][:-5]: list(mark["/Vertices"][:2]) for mark in marks}
    assert corners == {
        "red #1": [0, 400],
        "red #2": [200, 400],
        "red #3": [0, 300],
        "(é) Tj 门 #1": [300, 300],
    }
    legend = "this page all searched red 3 6 (é) Tj 1 2 blue 0 0 total 4 8".split()
    shown = [[word for word in words_on("m.pdf", page) if word != "门"] for page in range(4)]
    assert shown == [legend, [], legend, []]
    assert "门" in pypdf.PdfReader("m.pdf").pages[0].extract_text()


@pytest.mark.parametrize("turn", [0, 90, 180])
def test_the_legend_is_upright_and_covers_no_ink(turn):
    unbalanced = f"{CELLS} {NOTES} 2 0 0 2 50 50 cm"
    pdfs.write("a.pdf", [f"{PAGE}/Rotate {turn}"], [pdfs.stream(unbalanced)])
    detect("a.pdf", "--save", "m.pdf")
    before = Document("a.pdf").page(0, 72).bgr
    without_marks = pdfium.PdfDocument("m.pdf")[0].render(draw_annots=False).to_numpy()[..., :3]
    ys, xs = np.nonzero((before != without_marks).any(2))
    assert (before[ys.min() : ys.max(), xs.min() : xs.max()] == 255).all()
    assert np.ptp(xs) > np.ptp(ys) > 10


def test_a_signed_page_keeps_its_content_and_gets_its_legend_as_a_stamp():
    field = "<</FT/Sig/T(a)/V<</Type/Sig/Contents<00>>>>>"
    pdfs.write("a.pdf", [PAGE], [pdfs.stream(CELLS), field], "/AcroForm<</Fields[4 0 R]>>")
    detect("a.pdf", "--save", "m.pdf")
    page = pypdf.PdfReader("m.pdf").pages[0]
    assert page.get_contents().get_data().decode() == CELLS
    kinds = [mark.get_object()["/Subtype"] for mark in page.annotations]
    assert kinds == ["/Polygon"] * 3 + ["/Stamp"]


def test_a_page_that_is_saved_as_a_picture_has_the_name_given_and_a_legend():
    pdfs.write("a.pdf", [PAGE] * 3, [pdfs.stream(CELLS)])
    detect("a.pdf", "--pages", "2-3", "--save", "sheet.png")
    assert Image.open("sheet-page3.png").size == (400, 400)
    black = np.array(Image.open("sheet.png")).max(2) < 60
    assert black.sum() > 100  # the legend's frame and text
