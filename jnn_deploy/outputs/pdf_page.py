"""Puts drawings that were made in a page's pixels on that page of a PDF."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    FloatObject,
    IndirectObject,
    NameObject,
    NumberObject,
    PdfObject,
    TextStringObject,
)

from jnn_deploy.imaging.drawing import Colour
from jnn_deploy.outputs import pdf_marks
from jnn_deploy.outputs.pdf_marks import Drawing
from jnn_deploy.outputs.pdf_update import PdfUpdate

_PRINT_FLAG = 4  # an annotation with this flag is printed with its page
_SERIF_AND_SYMBOLIC = 6  # a font's flags


class PageMarker:
    def __init__(
        self, update: PdfUpdate, page: int, matrix: NDArray[np.floating], fonts: IndirectObject
    ) -> None:
        """`matrix` is [3, 2]. It takes a pixel's x, y and 1 to the file's own coordinates."""
        self._update = update
        self._page = page
        self._matrix = matrix
        self._fonts = fonts

    def add_polygon(
        self, outline: NDArray[np.floating], look: Drawing, colour: Colour, subject: str, note: str
    ) -> None:
        """An annotation that any viewer can list."""
        pixel = np.linalg.norm(self._matrix[0])
        line_width = FloatObject(round(pixel * pdf_marks.line_width(outline), 5))
        self._annotate(
            look,
            Subtype=NameObject("/Polygon"),
            Vertices=_array(self._on_page(outline)),
            BS=_dictionary(W=line_width),
            C=_array(np.divide(colour, 255)),
            Subj=TextStringObject(subject),
            Contents=TextStringObject(note),
        )

    def add_stamp(self, look: Drawing, subject: str) -> None:
        self._annotate(look, Subtype=NameObject("/Stamp"), Subj=TextStringObject(subject))

    def draw(self, drawing: Drawing) -> None:
        """As a part of the page's own content."""
        self._update.draw_over(self._page, self._form(drawing))

    def _annotate(self, look: Drawing, **entries: PdfObject) -> None:
        annotation = _dictionary(
            Type=NameObject("/Annot"),
            Rect=self._bounds(look),
            F=NumberObject(_PRINT_FLAG),
            T=TextStringObject("jnn-detect"),
            AP=_dictionary(N=self._form(look)),
            **entries,
        )
        self._update.annotate(self._page, annotation)

    def _form(self, drawing: Drawing) -> IndirectObject:
        to_page = " ".join(f"{value:.8f}" for value in self._matrix.ravel())
        form = DecodedStreamObject()
        form.set_data(f"{to_page} cm {drawing.operators}".encode())
        form.update(
            _dictionary(
                Type=NameObject("/XObject"),
                Subtype=NameObject("/Form"),
                BBox=self._bounds(drawing),
                Resources=_dictionary(Font=self._fonts),
            )
        )
        return self._update.add(form)

    def _bounds(self, drawing: Drawing) -> ArrayObject:
        corners = self._on_page(drawing.bounds.reshape(2, 2))
        return _array([corners.min(0), corners.max(0)])

    def _on_page(self, points: NDArray[np.floating]) -> NDArray[np.floating]:
        return points @ self._matrix[:2] + self._matrix[2]


def add_fonts(update: PdfUpdate) -> IndirectObject:
    """Those that `pdf_marks` names. Neither is embedded."""
    latin = _dictionary(
        Type=NameObject("/Font"),
        Subtype=NameObject("/Type1"),
        BaseFont=NameObject("/Helvetica"),
        Encoding=NameObject("/WinAnsiEncoding"),
    )
    song = NameObject("/STSong-Light")
    descriptor = _dictionary(
        Type=NameObject("/FontDescriptor"),
        FontName=song,
        Flags=NumberObject(_SERIF_AND_SYMBOLIC),
        FontBBox=_array([-25, -254, 1000, 880]),
        ItalicAngle=NumberObject(0),
        Ascent=NumberObject(880),
        Descent=NumberObject(-120),
        CapHeight=NumberObject(880),
        StemV=NumberObject(93),
    )
    characters = _dictionary(
        Registry=TextStringObject("Adobe"),
        Ordering=TextStringObject("GB1"),
        Supplement=NumberObject(4),
    )
    glyphs = _dictionary(
        Type=NameObject("/Font"),
        Subtype=NameObject("/CIDFontType0"),
        BaseFont=song,
        CIDSystemInfo=characters,
        FontDescriptor=update.add(descriptor),
    )
    other = _dictionary(
        Type=NameObject("/Font"),
        Subtype=NameObject("/Type0"),
        BaseFont=song,
        Encoding=NameObject("/UniGB-UTF16-H"),
        DescendantFonts=ArrayObject([update.add(glyphs)]),
    )
    fonts = {pdf_marks.LATIN_FONT: latin, pdf_marks.OTHER_FONT: other}
    return update.add(DictionaryObject({NameObject(k): update.add(v) for k, v in fonts.items()}))


def _array(values: ArrayLike) -> ArrayObject:
    return ArrayObject(FloatObject(number) for number in np.ravel(values).round(5).tolist())


def _dictionary(**entries: PdfObject) -> DictionaryObject:
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})
