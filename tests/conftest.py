import os
import shutil
import sys

import pytest
from filelock import FileLock

os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true", RAY_USAGE_STATS_ENABLED="0")

from jnn_deploy import Detector
from tests.support import cases, spots
from tests.support.commands import succeeds


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that cannot run")
    parser.addoption(
        "--absent", default="", help="words that excuse a skip, such as tensorrt,pycuda"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Under --require-gpu, a GPU test skips only for what was named as absent."""
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and item.config.getoption("--require-gpu"):
        absent = filter(None, item.config.getoption("--absent").lower().split(","))
        if not any(word in str(report.longrepr[2]).lower() for word in absent):
            report.outcome, report.longrepr = (
                "failed",
                f"skipped, and not --absent: {report.longrepr[2]}",
            )
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from jnn_deploy.cuda.device import open_gpu
        from jnn_deploy.errors import JnnError

        try:
            open_gpu()
        except JnnError as error:
            (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(str(error))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["JNN_CACHE_DIR"] = str(folder)
    os.environ["JNN_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))
    yield
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def real_models(tmp_path_factory):
    """The kinds and identity models, in a cache of their own: other tests rely on having none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JNN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "real-models"))
        succeeds("export", "identity", "--no-trt")
        yield


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    """case(name): a folder with a checkpoint, three pictures and a bundle. Made once."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own  # workers share them

    def folder(name):
        if name == "planned":
            folder("darknet")
        with FileLock(root / f"{name}.lock"):
            return cases.folder(name, root)

    return folder


@pytest.fixture
def tiny(case, tmp_path):
    """A narrow detector's folder, which the test may change."""
    return shutil.copytree(case("darknet"), tmp_path / "tiny")


@pytest.fixture
def rtx(monkeypatch):
    """TensorRT-RTX builds the plans, for no GPU in particular."""
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr("jnn_deploy.export.exporting.find_gpu", lambda: None)  # RTX may refuse it
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def spotter():
    with spots.detector() as detector:
        yield detector


@pytest.fixture(scope="session")
def host_gpu(tmp_path_factory):
    from tests.support.host_gpu import HostDevice, build_kernels

    library = build_kernels(tmp_path_factory.mktemp("kernels"))
    return lambda: HostDevice(library)


@pytest.fixture(scope="session")
def finder():
    """The shipped model on one back end, so that nothing is raced."""
    with Detector(cases.finder_engine()) as detector:
        yield detector


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    from jnn_deploy.cuda.device import open_gpu

    device = request.getfixturevalue("host_gpu")() if request.param == "host" else open_gpu()
    with device.active():
        yield device
