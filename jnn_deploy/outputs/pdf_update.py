"""An incremental update of a PDF: the original's bytes, and after them the objects that changed.

That leaves signatures and encryption as they are. pypdf's own writer refuses an encrypted file.
"""

import io
import re
import struct
from typing import BinaryIO, cast

from pypdf import PdfReader
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    IndirectObject,
    NameObject,
    NumberObject,
    PdfObject,
)

_START_OF_TABLE = re.compile(rb"startxref\s*(\d+)")
_KEPT_IN_TRAILER = ("/Root", "/Info", "/ID", "/Encrypt")
_DEEPEST_TREE = 100  # a damaged one may be a loop
_Key = tuple[int, int]  # an object's number and generation


class PdfUpdate:
    def __init__(self, original: bytes) -> None:
        """`original` must have a sound cross-reference table, and open with no password."""
        header = original.index(b"%PDF-")  # offsets count from here
        self._before_header = original[:header]
        self._original = original[header:]
        self._reader = PdfReader(io.BytesIO(self._original))
        # Listing the pages writes what they inherit into them, so another reader does that.
        self.pages = [
            cast(IndirectObject, page.indirect_reference)
            for page in PdfReader(io.BytesIO(self._original)).pages
        ]
        self._objects: dict[_Key, PdfObject] = {}
        numbers = [number for table in self._reader.xref.values() for number in table]
        highest = max([*numbers, *self._reader.xref_objStm])
        self._size = max(cast(int, self._reader.trailer.get("/Size", 0)), highest + 1)

    def add(self, content: PdfObject) -> IndirectObject:
        reference = IndirectObject(self._size, 0, self._reader)
        self._objects[self._size, 0] = content
        self._size += 1
        return reference

    def annotate(self, page: int, annotation: DictionaryObject) -> None:
        annotation[NameObject("/P")] = self.pages[page]
        cast(ArrayObject, self._changed_page(page)["/Annots"]).append(self.add(annotation))

    def draw_over(self, page: int, form: IndirectObject) -> None:
        """Add a form to the page's content, in the graphics state that the page begins with."""
        entries = self._changed_page(page)
        resources = _copied(_inherited(entries, "/Resources"))
        forms = _copied(resources.get("/XObject"))
        name = NameObject(f"/Jnn{form.idnum}")
        forms[name] = form
        resources[NameObject("/XObject")] = forms
        entries[NameObject("/Resources")] = resources

        earlier = entries.get("/Contents", ArrayObject())
        parts = earlier.get_object()
        if not isinstance(parts, ArrayObject):
            parts = [earlier]
        contents = [self._content(b"q\n"), *parts, self._content(b"\nQ %s Do" % name.encode())]
        entries[NameObject("/Contents")] = ArrayObject(contents)

    def _changed_page(self, number: int) -> DictionaryObject:
        """It gets a list of annotations of its own, since pages may share one."""
        page = self.pages[number]
        key = (page.idnum, page.generation)
        if key not in self._objects:
            entries = _copied(self._reader.get_object(page))
            earlier = entries.get("/Annots", ArrayObject()).get_object()
            listed = ArrayObject(earlier if isinstance(earlier, ArrayObject) else [])
            entries[NameObject("/Annots")] = listed
            self._objects[key] = entries
        return cast(DictionaryObject, self._objects[key])

    def _content(self, operators: bytes) -> IndirectObject:
        stream = DecodedStreamObject()
        stream.set_data(operators)
        return self.add(stream)

    def write(self, file: BinaryIO) -> None:
        file.write(self._before_header)
        file.write(self._original)
        if self._objects:
            file.write(self._increment())

    def _increment(self) -> bytes:
        increment = io.BytesIO()
        increment.write(b"\n")
        encryption = self._reader._encryption
        offsets = {}
        for key, content in sorted(self._objects.items()):
            offsets[key] = len(self._original) + increment.tell()
            stored = encryption.encrypt_object(content, *key) if encryption else content
            _write_object(increment, key, stored)

        start = len(self._original) + increment.tell()
        previous = int(_START_OF_TABLE.findall(self._original)[-1])
        trailer = self._trailer(previous)
        # Viewers expect a file to keep to one form of cross-references.
        if self._original[previous : previous + 32].lstrip().startswith(b"xref"):
            _write_table(increment, offsets, trailer)
        else:
            own_key = (self._size, 0)
            trailer[NameObject("/Size")] = NumberObject(self._size + 1)
            _write_object(increment, own_key, _table_stream({**offsets, own_key: start}, trailer))
        increment.write(b"startxref\n%d\n%%%%EOF\n" % start)
        return increment.getvalue()

    def _trailer(self, previous: int) -> DictionaryObject:
        earlier = self._reader.trailer
        trailer = DictionaryObject()
        for name in _KEPT_IN_TRAILER:
            if name in earlier:
                trailer[NameObject(name)] = earlier.raw_get(name)
        trailer[NameObject("/Size")] = NumberObject(self._size)
        trailer[NameObject("/Prev")] = NumberObject(previous)
        return trailer


def _copied(given: PdfObject | None) -> DictionaryObject:
    """Empty if it is no dictionary."""
    content = given.get_object() if given is not None else None
    return DictionaryObject(content if isinstance(content, DictionaryObject) else {})


def _inherited(page: DictionaryObject, key: str) -> PdfObject | None:
    """The page's own entry, or that of the nearest node above it in the tree of pages."""
    node = page
    for _ in range(_DEEPEST_TREE):
        if key in node or "/Parent" not in node:
            break
        node = _copied(node.get("/Parent"))
    return node.get(key)


def _write_object(file: BinaryIO, key: _Key, content: PdfObject) -> None:
    file.write(b"%d %d obj\n" % key)
    content.write_to_stream(file)
    file.write(b"\nendobj\n")


def _write_table(file: BinaryIO, offsets: dict[_Key, int], trailer: DictionaryObject) -> None:
    file.write(b"xref\n0 1\n0000000000 65535 f \n")
    for (number, generation), offset in offsets.items():
        file.write(b"%d 1\n%010d %05d n \n" % (number, offset, generation))
    file.write(b"trailer\n")
    trailer.write_to_stream(file)
    file.write(b"\n")


def _table_stream(offsets: dict[_Key, int], trailer: DictionaryObject) -> DecodedStreamObject:
    rows = []
    ranges = []
    for (number, generation), offset in offsets.items():
        rows.append(struct.pack(">BQH", 1, offset, generation))  # 1 is for an object in use
        ranges += [number, 1]
    stream = DecodedStreamObject()
    stream.set_data(b"".join(rows))
    stream.update(trailer)
    stream[NameObject("/Type")] = NameObject("/XRef")
    stream[NameObject("/W")] = ArrayObject(map(NumberObject, (1, 8, 2)))
    stream[NameObject("/Index")] = ArrayObject(map(NumberObject, ranges))
    return stream
