"""Which files a source has now, and which of an index's files are really gone."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jnn_deploy._support.files import PathLike, expanded
from jnn_deploy._support.names import encodable, on_disk
from jnn_deploy.errors import JnnError
from jnn_deploy.index.catalogue import FileState, KnownFile, Sources
from jnn_deploy.sources import addresses, folders


@dataclass
class Scan:
    files: dict[str, FileState] = field(default_factory=dict)  # by path
    errors: list[JnnError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def absolute_paths(sources: Iterable[PathLike]) -> list[str]:
    """Of folders, files and patterns, each once, and by one name however it was reached."""
    paths: list[str] = []
    for source in sources:
        if not isinstance(source, (str, os.PathLike)) or addresses.is_address(os.fspath(source)):
            raise JnnError("an index holds files, and not cameras or frames", "give a folder")
        path = on_disk(Path(source))
        paths += map(_absolute, expanded(path) or [path])
    return list(dict.fromkeys(paths))


def _absolute(path: Path) -> str:
    """A link to a file stays a link, as it does when it is met in a folder."""
    if os.path.isfile(path):
        return os.path.join(os.path.realpath(path.parent), path.name)
    return os.path.realpath(path)


def scan(sources: Sources) -> Scan:
    found = Scan()
    mounts: dict[str, str] = {}  # by folder
    for source, recursive in sources.items():
        is_folder = os.path.isdir(source)
        for path in _media_in(source, recursive, found) if is_folder else [source]:
            folder = os.path.dirname(path)
            if folder not in mounts:
                mounts[folder] = _mount_of(folder)
            try:
                found.files[path] = state_of(path, mounts[folder])
            except OSError as error:
                found.errors.append(unreadable(path, error))
    return found


def state_of(path: str, mount: str) -> FileState:
    status = os.stat(path)
    return FileState(status.st_size, status.st_mtime_ns, status.st_ctime_ns, mount)


def is_unchanged(path: str, state: FileState) -> bool:
    try:
        return state_of(path, state.mount) == state
    except OSError:
        return False


def unreadable(path: str, error: OSError) -> JnnError:
    cause = f"{encodable(path)} could not be read ({error.strerror})"
    return JnnError(cause, "check the path and its permissions")


def is_reachable(folder: str) -> bool:
    """A drive that is not mounted leaves no folder, or an empty one."""
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False


def is_gone(path: str, state: FileState) -> bool:
    """Its drive is there, and it is not."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return os.path.ismount(state.mount)
    except OSError:  # a folder that may not be read, or a drive that fails
        return False
    return False


def absent_drives(known: Mapping[str, KnownFile], index_folder: Path) -> set[str]:
    """The mount points that have no drive now, or one with none of the known files.

    That may be another card in the same reader. The index's own drive is surely the same.
    """
    paths_by_mount = defaultdict[str, list[str]](list)
    for path, file in known.items():
        paths_by_mount[file.state.mount].append(path)
    paths_by_mount.pop(_mount_of(os.path.realpath(index_folder)), None)
    return {
        mount
        for mount, paths in paths_by_mount.items()
        if not (os.path.ismount(mount) and any(map(os.path.lexists, paths)))
    }


def lies_in(path: str, sources: Container[str]) -> bool:
    return path in sources or any(str(folder) in sources for folder in Path(path).parents)


def _media_in(source: str, recursive: bool, found: Scan) -> Iterator[str]:
    """By name alone: opening each file would make a run with nothing to do slow."""

    def on_error(error: OSError) -> None:
        found.errors.append(unreadable(error.filename, error))

    unknown = []
    skipped_folders = []
    for folder, subfolders, names in os.walk(source, onerror=on_error):
        visible = [Path(folder, name) for name in sorted(subfolders) if not name.startswith(".")]
        skipped = [each for each in visible if not recursive or each.is_symlink()]
        subfolders[:] = [each.name for each in visible if each not in skipped]
        skipped_folders += skipped
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if folders.is_media(path):
                yield str(path)
            elif not folders.is_sidecar(path):
                unknown.append(path)
    if unknown:
        found.warnings.append(folders.unknown_files_warning(Path(source), unknown))
    if skipped_folders:
        what = "links to folders" if recursive else "sub-folders"
        found.warnings.append(
            f"Skipped in {source}, being {what}: {folders.listed(skipped_folders)}. "
            "Give them as sources too."
        )


def _mount_of(folder: str) -> str:
    path = Path(folder)
    return str(next((each for each in (path, *path.parents) if os.path.ismount(each)), path.anchor))
