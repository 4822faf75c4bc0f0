"""A PDF's pages as frames, drawn by PDFium."""

import io
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jnn_deploy._support.files import PathLike, existing_file
from jnn_deploy.errors import JnnError, require
from jnn_deploy.imaging.frames import Frame
from jnn_deploy.imaging.images import MAX_PIXELS, Pixels

if TYPE_CHECKING:
    from pypdfium2 import PdfDocument, PdfPage

_POINTS_PER_INCH = 72
_PASSWORD_ERROR = 4  # PDFium's number for it
_SECURITY_ERROR = 5  # and for a kind of encryption that it lacks
_CERTIFIED_AGAINST_NOTES = (1, 2)  # the levels of a certification that allow no annotations
_pdfium_lock = threading.RLock()  # PDFium may be used by one thread at a time


def is_pdf(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".pdf"


class Page(Frame):
    """A page may be huge. So it is drawn when its pixels are wanted, and not kept any longer."""

    def __init__(self, document: "Document", index: int, size: tuple[int, int]) -> None:
        width, height = size
        self.shape = (height, width, 3)
        self.scaled = {}
        self._document = document
        self._index = index
        self._size = size
        self._drawn: weakref.ref[Pixels] | None = None

    @property
    def decoded(self) -> None:
        return None

    @property
    def bgr(self) -> Pixels:
        pixels = self._drawn() if self._drawn else None
        if pixels is None:
            pixels = self._document.draw(self._index, self._size)
            self._drawn = weakref.ref(pixels)
        return pixels

    def convert(self) -> None:
        """Nothing is drawn ahead of time."""


class Document:
    def __init__(self, path: PathLike) -> None:
        self._pdfium = require("pypdfium2", "pdf", f"Reading {path}")
        self.path = existing_file(path, "a PDF")
        try:
            with _pdfium_lock:
                self._file = self._pdfium.PdfDocument(self.path)
                self.pages = len(self._file)
        except self._pdfium.PdfiumError as error:
            if getattr(error, "err_code", None) in (_PASSWORD_ERROR, _SECURITY_ERROR):
                raise JnnError(
                    f"{path} is locked with a password", "save a copy without one"
                ) from error
            raise JnnError(f"{path} is damaged or is not a PDF", "copy it again") from error
        weakref.finalize(self, _close, self._file)

    @property
    def warnings(self) -> tuple[str, ...]:
        with _pdfium_lock:
            if self._file.get_formtype() != self._pdfium.raw.FORMTYPE_XFA_FULL:
                return ()
        return (
            f"{self.path} is an XFA form, of which only the fallback pages can be drawn. "
            "Print it to a PDF first.",
        )

    @property
    def is_signed(self) -> bool:
        with _pdfium_lock:
            return self._pdfium.raw.FPDF_GetSignatureCount(self._file) > 0

    @property
    def is_certified_against_notes(self) -> bool:
        raw = self._pdfium.raw
        with _pdfium_lock:
            for number in range(raw.FPDF_GetSignatureCount(self._file)):
                signature = raw.FPDF_GetSignatureObject(self._file, number)
                if raw.FPDFSignatureObj_GetDocMDPPermission(signature) in _CERTIFIED_AGAINST_NOTES:
                    return True
        return False

    def sound_content(self) -> bytes:
        """The file's bytes, or a repaired copy if its cross-references are broken."""
        with _pdfium_lock:
            if self._pdfium.raw.FPDF_DocumentHasValidCrossReferenceTable(self._file):
                return self.path.read_bytes()
            repaired = io.BytesIO()
            self._file.save(repaired)
        return repaired.getvalue()

    def page(self, index: int, dpi: float) -> Page:
        with self._opened(index) as page:
            unit = self._user_unit(index)
            width, height = (_to_pixels(unit * length, dpi) for length in page.get_size())
        if width * height > MAX_PIXELS:
            highest_dpi = math.floor(dpi * math.sqrt(MAX_PIXELS / (width * height)))
            raise JnnError(
                f"page {index + 1} of {self.path} has over {MAX_PIXELS:,} pixels at {dpi:g} dpi",
                f"give --dpi {highest_dpi} or less",
            )
        return Page(self, index, (width, height))

    def draw(self, index: int, size: tuple[int, int]) -> Pixels:
        """In BGR, as a viewer shows it: turned, within its crop box, filled in and on white."""
        from jnn_deploy.sources.pdf_shapes import add_missing_appearances  # it needs PDFium

        width, height = size
        raw = self._pdfium.raw
        pixels = np.full((height, width, 3), 255, np.uint8)
        with self._opened(index) as page:
            add_missing_appearances(page)
            bitmap = raw.FPDFBitmap_CreateEx(
                width, height, raw.FPDFBitmap_BGR, pixels.ctypes.data, 3 * width
            )
            drawing = (bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT)
            raw.FPDF_RenderPageBitmap(*drawing)
            # `init_forms` would skip a file with no list of its fields, as merging leaves them.
            callbacks = raw.FPDF_FORMFILLINFO(version=2)
            forms = raw.FPDFDOC_InitFormFillEnvironment(self._file, callbacks)
            raw.FORM_OnAfterLoadPage(page, forms)
            raw.FPDF_FFLDraw(forms, *drawing)
            raw.FORM_OnBeforeClosePage(page, forms)
            raw.FPDFDOC_ExitFormFillEnvironment(forms)
            raw.FPDFBitmap_Destroy(bitmap)
        return pixels

    def matrix(self, index: int, size: tuple[int, int]) -> np.ndarray:
        """[3, 2]: from x, y and 1 on that page, drawn at `size`, to the file's own coordinates."""
        width, height = size
        with self._opened(index) as page:
            converter = self._pdfium.PdfPosConv(page, (0, 0, width, height, 0))
            top_left = np.array(converter.to_page(0, 0))
            top_right = np.array(converter.to_page(width, 0))
            bottom_left = np.array(converter.to_page(0, height))
        across = (top_right - top_left) / width
        down = (bottom_left - top_left) / height
        return np.array([across, down, top_left])

    def _user_unit(self, index: int) -> float:
        """How many points one unit of that page is. Call it with PDFium's lock held.

        PDFium does not tell. So pypdf reads a copy of the page, which is decrypted and repaired.
        """
        copy = io.BytesIO()
        with suppress(self._pdfium.PdfiumError), closing(self._pdfium.PdfDocument.new()) as alone:
            alone.import_pages(self._file, [index])
            alone.save(copy)
        if b"/UserUnit" not in copy.getvalue():
            return 1.0
        pypdf = require("pypdf", "pdf", f"Reading {self.path}")
        page = pypdf.PdfReader(copy).pages[0]
        unit = page.get("/UserUnit", pypdf.generic.NullObject()).get_object()
        return float(unit) if isinstance(unit, (int, float)) and unit > 0 else 1.0

    @contextmanager
    def _opened(self, index: int) -> Iterator["PdfPage"]:
        """That page, with PDFium's lock held."""
        if not 0 <= index < self.pages:
            raise JnnError(
                f"{self.path} has no page {index + 1}", f"give one from 1 to {self.pages}"
            )
        with _pdfium_lock:
            try:
                page = self._file[index]
            except self._pdfium.PdfiumError as error:
                raise JnnError(
                    f"page {index + 1} of {self.path} is damaged", "copy it again"
                ) from error
            try:
                yield page
            finally:
                page.close()


def _to_pixels(points: float, dpi: float) -> int:
    """Rounded up, unless it is over a whole number by a rounding error only."""
    return max(1, math.ceil(points * dpi / _POINTS_PER_INCH - 1e-3))


def _close(file: "PdfDocument") -> None:
    with _pdfium_lock:
        file.close()
