"""Input past a limit is refused before it takes memory or time."""

import sys
import zipfile

import pytest
from PIL import Image

from tests.support.commands import ROOT, python

CAPPED = """
import resource, sys
import numpy as np, psutil
from jnn_deploy import Gallery, JnnError, Query
from tests.support import spots
detector, red, frame = spots.detector(), spots.query("red"), spots.frame()
room = psutil.Process().memory_info().vms + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for attempt in (
    lambda: detector.detect(sys.argv[1], red),
    lambda: detector.detect(np.broadcast_to(np.uint8(0), (10**5, 10**5)), red),
    lambda: detector.detect(np.broadcast_to(np.uint8(0), (9000, 9000, 3)), red, tile=32),
    lambda: detector.detect(frame, [red] * 10**6),
    lambda: detector.encode([frame] * 10**6),
    lambda: detector.detect_batch([frame] * 10**6, red),
    lambda: Gallery(Query(str(n), red.pictures * 1000) for n in range(10**6)),
    lambda: Query.load(sys.argv[2]),
):
    try:
        attempt()
    except JnnError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_each_limit_is_named_under_a_cap_on_memory_and_time(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    with zipfile.ZipFile(tmp_path / "huge.jnnq", "w") as archive:
        archive.writestr("index.json", "{}")
        archive.infolist()[0].file_size = 1 << 40
    lines = python(CAPPED, tmp_path / "huge.png", tmp_path / "huge.jnnq", cwd=ROOT).splitlines()
    limits = ["150,000,000", "150,000,000", "1024", "1,024", "1,024", "1,024", "200,000", "8 GB"]
    assert [limit in line for limit, line in zip(limits, lines, strict=True)] == [True] * 8, lines
