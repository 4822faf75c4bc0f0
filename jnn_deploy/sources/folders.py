"""Which pictures and videos a folder, or a pattern such as *.jpg, stands for."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import is_animation, is_image
from jnn_deploy.sources.pdf import is_pdf

log = logging.getLogger("jnn_deploy")
VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .h264 .h265 .hevc .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm "
    ".mjpeg .mjpg .mxf .ogv .vob .wmv .y4m".split()
)
# Files that often lie beside pictures, and are left out without a warning.
_SIDECAR_SUFFIXES = frozenset(".aae .csv .db .ini .json .jsonl .md .srt .txt .xml .xmp".split())
_MOST_NAMED = 10  # files in one warning


class MediaFiles(NamedTuple):
    stills: list[Path]  # pictures and PDFs
    videos: list[Path]


def media_in_folder(folder: Path, recursive: bool) -> MediaFiles:
    entries = [
        entry
        for entry in sorted(folder.glob("**/*" if recursive else "*"))
        if not any(part.startswith(".") for part in entry.relative_to(folder).parts)
    ]
    skipped_folders = [] if recursive else [entry for entry in entries if os.path.isdir(entry)]
    return _media_among(entries, folder, skipped_folders)


def media_in_matches(matches: Sequence[Path], pattern: Path) -> MediaFiles:
    entries = [entry for entry in matches if not entry.name.startswith(".")]
    return _media_among(entries, pattern, skipped_folders=[])


def _media_among(
    entries: Sequence[Path], given: Path, skipped_folders: Sequence[Path]
) -> MediaFiles:
    """Warns of what it leaves out. `given` is what the user wrote."""
    # A link that leads nowhere is kept, so that it fails by name.
    files = [entry for entry in entries if os.path.isfile(entry) or not os.path.exists(entry)]
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES or is_animation(file)]
    others = sorted(set(files).difference(videos))
    stills = [file for file in others if is_image(file) or is_pdf(file)]
    if not stills and not videos:
        fix = "give the folder that they are in"
        if skipped_folders:
            fix = "add --recursive for its sub-folders"
        raise JnnError(f"{given} holds no pictures or videos", fix)
    if skipped_folders:
        log.warning(
            "Skipped in %s, being sub-folders: %s. --recursive takes them too.",
            given,
            listed(skipped_folders),
        )
    left_out = set(others).difference(stills)
    unknown = sorted(file for file in left_out if not is_sidecar(file))
    if unknown:
        log.warning("%s", unknown_files_warning(given, unknown))
    return MediaFiles(stills, videos)


def is_media(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES or is_image(path) or is_pdf(path)


def is_sidecar(path: Path) -> bool:
    return path.suffix.lower() in _SIDECAR_SUFFIXES


def unknown_files_warning(given: Path, files: Sequence[Path]) -> str:
    return f"Skipped in {given}, being no known picture or video: {listed(files)}"


def listed(paths: Sequence[Path]) -> str:
    text = ", ".join(path.name for path in paths[:_MOST_NAMED])
    if len(paths) > _MOST_NAMED:
        text += f" and {len(paths) - _MOST_NAMED} more"
    return text
