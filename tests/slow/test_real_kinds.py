"""The real kinds model, which is fetched at the first run."""

import json

import pytest

from jnn_deploy import Detector
from tests.support.commands import ROOT, python, succeeds
from tests.support.figures import record

pytestmark = pytest.mark.slow
SCENE = ROOT / "examples" / "samples" / "scene.png"


@pytest.fixture(scope="module", autouse=True)
def _fetched():
    succeeds("export", "kinds", "--no-trt")


def test_words_find_what_is_there_and_nothing_else():
    with Detector() as detector:
        queries = [detector.describe(words) for words in ("a cardboard box", "a giraffe")]
        assert set(detector.detect(SCENE, queries).names) == {"a cardboard box"}


def test_the_first_result_of_a_later_process_and_its_memory():
    code = """
import json, sys, time
began = time.perf_counter()
from jnn_deploy import Detector
from jnn_deploy.bench.run import peak_memory
detector = Detector()
detector.detect(sys.argv[1], detector.describe("a cardboard box"))
print(json.dumps([time.perf_counter() - began, peak_memory() / 1e6]))
"""
    seconds, megabytes = [json.loads(python(code, SCENE)) for _ in range(3)][-1]
    record("the first result by kind", seconds=seconds, peak_mb=megabytes)
    assert (seconds < 4, megabytes < 1200) == (True, True)
