from pathlib import Path

import pytest

from jnn_deploy import Index
from tests.support import swatches


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    return tmp_path.resolve() / "photos"


@pytest.fixture
def model(case):
    return swatches.Swatches(case("kinds"))


@pytest.fixture
def detector(model):
    with swatches.detector(model) as opened:
        yield opened


@pytest.fixture
def index():
    with Index("archive") as opened:
        yield opened
