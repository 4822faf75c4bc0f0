"""Which files of a folder a report wrote, so that the next one removes those and no others."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from jnn_deploy._support.files import write_whole, writing
from jnn_deploy.report.tables import COUNTS

log = logging.getLogger("jnn_deploy")
_LEDGER = ".report.json"


def move_into_place(made: Path, out: Path) -> None:
    """All that is in `made` takes the place of the earlier report."""
    new = sorted(path.relative_to(made).as_posix() for path in made.rglob("*") if path.is_file())
    earlier = _earlier(out)
    write_whole(out / _LEDGER, json.dumps(sorted({*earlier, *new})).encode())
    for name in new:
        with writing(out / name):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (made / name).replace(out / name)
    for path in (out / name for name in earlier.difference(new)):
        path.unlink(missing_ok=True)
        for folder in path.relative_to(out).parents[:-1]:
            with suppress(OSError):  # it holds something else
                (out / folder).rmdir()
    write_whole(out / _LEDGER, json.dumps(new).encode())


def _earlier(out: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError):
        names = json.loads((out / _LEDGER).read_bytes())
        return {name for name in names if out.resolve() in (out / name).resolve().parents}
    if not (out / "index.html").exists():
        return set()
    if folders := [name for name in ("crops", "coco") if (out / name).exists()]:
        log.warning("%s may hold files of the earlier report, which kept no list", out / folders[0])
    return {COUNTS}
