"""Pictures by class, for recognition: class folders (nested or zipped too), or boxes cut out."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from jnn_deploy.datasets import has_boxes, read_annotated
from jnn_deploy.datasets.boxes import Photo, Thing
from jnn_deploy.errors import JnnError, first_line
from jnn_deploy.imaging.images import IMAGE_SUFFIXES, decode_image, flatten, list_images, to_picture


class Sample(NamedTuple):
    path: Path
    member: str = ""  # of the zip file at `path`
    thing: Thing | None = None

    def load(self) -> Image.Image:
        if self.thing:
            return Photo(self.path, (0, 0), ()).crop(self.thing)
        if not self.member:
            return to_picture(self.path)
        return flatten(decode_image(io.BytesIO(self.read()), f"{self.path}/{self.member}"))

    def read(self) -> bytes:
        if not self.member:
            return self.path.read_bytes()
        try:
            return _archive(self.path, os.getpid()).read(self.member)
        except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError) as error:
            raise JnnError(
                f"{self.path} is damaged ({first_line(error)})", "copy it again"
            ) from error


@dataclass(frozen=True)
class Classes:
    samples: dict[str, list[Sample]]  # each class has two or more
    notes: list[str] = field(default_factory=list)

    def split(self, count: int, seed: int) -> tuple["Classes", "Classes"]:
        """The rest, and `count` classes drawn at random."""
        drawn = set(np.random.default_rng(seed).permutation(sorted(self.samples))[:count].tolist())
        rest = {name: x for name, x in self.samples.items() if name not in drawn}
        return Classes(rest), Classes({n: x for n, x in self.samples.items() if n in drawn})


def read_classes(paths: Sequence[Path], images: Path | None = None) -> Classes:
    """A class is a folder that holds pictures. A path may lead into a zip file: data.zip/train."""
    found: dict[str, dict[object, Sample]] = {}
    notes: list[str] = []
    for path in paths:
        if has_boxes(path):
            data = read_annotated([path], images)
            notes += data.notes
            for name, examples in data.examples().items():
                crops = {(p.path, t): Sample(p.path, thing=t) for p, t in examples}
                found.setdefault(name, {}).update(crops.items())
            continue
        for place, sample in list_files(path):
            try:
                if place.suffix != ".txt" and sample.load():
                    # Keyed by name, since Omniglot's two small sets share some alphabets.
                    found.setdefault(str(place.parent), {})[place.name] = sample
            except JnnError as error:
                notes.append(f"{error.cause}; it was skipped")
    notes += [f"class {n} has one example; it was left out" for n in found if len(found[n]) == 1]
    samples = {name: list(x.values()) for name, x in sorted(found.items()) if len(x) > 1}
    if len(samples) < 2:
        raise JnnError(
            f"{', '.join(map(str, paths))} holds {len(samples)} usable classes",
            "give two or more class folders, with two or more pictures in each",
        )
    return Classes(samples, notes)


def list_files(path: Path) -> Iterator[tuple[PurePosixPath, Sample]]:
    """Pictures and text files by their place, less any folder that wraps them all."""
    if path.is_dir():
        files = [*list_images(path, recursive=True), *sorted(path.rglob("[!.]*.txt"))]
        found = {PurePosixPath(file.relative_to(path).as_posix()): Sample(file) for file in files}
    else:
        file = next((each for each in (path, *path.parents) if each.is_file()), None)
        if file is None or not zipfile.is_zipfile(file):
            state = "is no folder or zip file" if path.exists() else "does not exist"
            raise JnnError(f"{path} {state}", "give a folder of class folders, or annotations")
        inside = PurePosixPath(path.relative_to(file).as_posix())
        found = {
            place.relative_to(inside): Sample(file, name)
            for name in sorted(_archive(file, os.getpid()).namelist())
            if (place := PurePosixPath(name)).is_relative_to(inside)
            and place.suffix.lower() in (*IMAGE_SUFFIXES, ".txt")
            and not any(part.startswith((".", "__MACOSX")) for part in place.parts)
        }
    wrapped = len({place.parts[0] for place in found}) == 1 and all(len(p.parts) > 2 for p in found)
    return ((PurePosixPath(*place.parts[wrapped:]), sample) for place, sample in found.items())


@lru_cache(maxsize=8)
def _archive(path: Path, process: int) -> zipfile.ZipFile:
    """One for each process, since a forked worker would share its parent's place in the file."""
    return zipfile.ZipFile(path)
