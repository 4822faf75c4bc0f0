import pytest

from jnn_deploy import Detector
from tests.support import cases


@pytest.fixture
def client():
    """Of a server that has the shipped finder, and no other model."""
    from tests.support.server_page import page_server

    with page_server(Detector(cases.finder_engine())) as opened:
        yield opened


@pytest.fixture
def with_kinds(case):
    """A detector that also has a kinds model, for which all words mean a red cell."""
    pytest.importorskip("transformers")
    from tests.support import swatches

    with swatches.detector(swatches.Swatches(case("kinds"))) as detector:
        yield detector
