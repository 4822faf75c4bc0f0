"""A copy of a PDF, with its detections as numbered annotations and a legend on each page."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jnn_deploy._support.files import replacing
from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError, first_line, install_hint, require
from jnn_deploy.imaging import drawing
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.outputs import pdf_marks, sheets
from jnn_deploy.outputs.paths import PathTemplate, partial_name
from jnn_deploy.outputs.pdf_marks import Drawing, Legend, LegendRow
from jnn_deploy.outputs.sinks import Sink
from jnn_deploy.search.result import Result
from jnn_deploy.sources.pdf import Document
from jnn_deploy.sources.timed import Ended

if TYPE_CHECKING:
    from jnn_deploy.outputs.pdf_page import PageMarker
    from jnn_deploy.outputs.pdf_update import PdfUpdate

_PREVIEW_SIDE = 1200  # pixels, at which a page is drawn to find room for its legend


class SearchedPage(NamedTuple):
    number: int  # from 0
    size: tuple[int, int]  # in the pixels that were searched
    detections: Detections
    queries: Mapping[int, str]  # by class id
    is_whole: bool  # false if only a part of it was searched


class MarkedPdf(Sink):
    by_source = True

    def __init__(self, pattern: PathTemplate, originals: Mapping[str, Path | None]) -> None:
        """`originals` has the path of each source that is a PDF."""
        require("pypdf", "pdf", "Saving a PDF")
        self._pattern = pattern
        self._originals = {source: path for source, path in originals.items() if path}
        self._pages = defaultdict[str, list[SearchedPage]](list)

    def write(self, result: Result) -> None:
        if result.source in self._originals:
            size = (result.width, result.height)
            is_whole = "roi" not in result.search_options
            page = SearchedPage(result.index, size, result.detections, result.queries, is_whole)
            self._pages[result.source].append(page)

    def end(self, ended: Ended) -> None:
        pages = self._pages.pop(ended.source, None)
        if pages is None:
            return
        path = self._pattern.path(ended.source)
        if ended.error:  # some of its pages were not searched
            path = partial_name(path)
        save_marked(self._originals[ended.source], pages, path)
        if ended.error:
            log_warning(f"What was done so far is in {path}")


def save_marked(original: Path, pages: Sequence[SearchedPage], path: Path) -> None:
    pypdf = require("pypdf", "pdf", "Saving a PDF")
    document = Document(original)
    try:
        update = _marked(document, pages)
        with replacing(path) as scratch, scratch.open("wb") as file:
            update.write(file)
    except pypdf.errors.DependencyError as error:
        raise JnnError(
            f"{original} is encrypted, and marking it needs cryptography", install_hint("pdf")
        ) from error
    except JnnError:
        raise
    except Exception as error:  # pypdf raises all kinds for a malformed file
        raise JnnError(
            f"{original} cannot be annotated ({first_line(error)})", "save its pages as .png"
        ) from error
    if document.is_certified_against_notes:
        log_warning(
            f"{original} is certified with no annotations allowed, "
            f"so a viewer will say that {path.name} was changed after it was signed."
        )


def _marked(document: Document, pages: Sequence[SearchedPage]) -> "PdfUpdate":
    from jnn_deploy.outputs.pdf_page import PageMarker, add_fonts  # these two need pypdf
    from jnn_deploy.outputs.pdf_update import PdfUpdate

    update = PdfUpdate(document.sound_content())
    if len(update.pages) != document.pages:  # marks would land on other pages
        raise ValueError("its list of pages is damaged")
    totals = Counter(name for page in pages for name in page.detections.names)
    if not totals:
        return update
    fonts = add_fonts(update)
    for page in pages:
        if len(page.detections) == 0:
            continue
        marker = PageMarker(update, page.number, document.matrix(page.number, page.size), fonts)
        _mark_detections(marker, page.detections)
        legend = _legend(document, page, totals if len(pages) > 1 else None)
        if document.is_signed:  # a change to a page's content would void its signatures
            marker.add_stamp(legend, subject="Legend")
        else:
            marker.draw(legend)
    return update


def _mark_detections(marker: "PageMarker", found: Detections) -> None:
    for index, number in enumerate(sheets.numbers_of(found)):
        name = found.names[index]
        note = f"{name} #{number} {found.confidence[index]:.2f}"
        if found.mirrored[index]:
            note += ", mirrored"
        outline = found.corners[index]
        colour = drawing.ink_of(int(found.class_id[index]))
        look = pdf_marks.numbered_outline(outline, number, colour)
        marker.add_polygon(outline, look, colour, subject=name, note=note)


def _legend(document: Document, page: SearchedPage, totals: Counter[str] | None) -> Drawing:
    """`totals` are over all the pages that were searched, if there were several."""
    on_page = Counter(page.detections.names)
    columns = {"this page": on_page, "all searched": totals} if totals else {"count": on_page}
    rows = [LegendRow(None, "" if page.is_whole else "part of the page", list(columns))]
    for class_id, name in page.queries.items():
        counts = [str(column[name]) for column in columns.values()]
        rows.append(LegendRow(drawing.ink_of(class_id), name, counts))
    rows.append(LegendRow(None, "total", [str(column.total()) for column in columns.values()]))
    legend = Legend(rows, page.size)

    width, height = (max(1, side * _PREVIEW_SIDE // max(page.size)) for side in page.size)
    preview = to_picture(document.draw(page.number, (width, height)))
    left, top = sheets.emptiest_area(preview, page.size, page.detections.xyxy, legend.size)
    return legend.drawn_at(left, top)
