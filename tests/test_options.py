"""Each option is defined once: its check, its flag and its route parameter follow from it."""

import inspect
import math

import numpy as np
import pytest

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy.options.index import IndexKeywords, IndexOptions
from jnn_deploy.options.model import as_keywords, declared
from jnn_deploy.options.query import QueryKeywords, QueryOptions
from jnn_deploy.options.search import Search, SearchKeywords
from jnn_deploy.options.stream import StreamKeywords, StreamOptions
from tests.support import spots
from tests.support.commands import ROOT, python, refuses

RED = spots.query("red")
NAMED_BY_EACH_METHOD = {"conf", "iou"}

# It adds one field to the text of options/search.py, and uses the package with that in its place.
WITH_A_NEW_OPTION = """
import importlib, pathlib, sys, types
import click

text = pathlib.Path("jnn_deploy/options/search.py").read_text()
field = '    margin: int = option(4, Number(1, 9, whole=True), "Pad each box.")\\n'
module = sys.modules["jnn_deploy.options.search"] = types.ModuleType("jnn_deploy.options.search")
exec(text.replace("    refine: bool = ", field + "    refine: bool = ", 1), module.__dict__)

from fastapi.testclient import TestClient
from jnn_deploy import Detector, JnnError
from jnn_deploy.serve.app import make_app
from jnn_deploy.serve.guard import Limits
from jnn_deploy.serve.service import Service
from jnn_deploy.serve.store import Store
from tests.serve.test_server import FRAME
from tests.support import spots
from tests.support.commands import refuses, succeeds

searches = []
bind_ids = Detector.bind_ids
def recording(self, queries, options, names=None):
    searches.append(options)
    return bind_ids(self, queries, options, names)
Detector.bind_ids = recording
detector, red = spots.detector(), spots.query("red")

detector.detect(spots.frame(), red, margin=5)
print("python", searches[-1].margin)
try:
    detector.detect(spots.frame(), red, margin=10)
except JnnError as error:
    print(error)

for command in ("detect", "serve", "eval", "export"):
    assert "Pad each box. Default: 4." in succeeds(command, "--help").stdout
sample = "examples/samples/box.png"
flags = sample, "--query", sample, "--engine", "tests/formats/1/det.json", "--backend=onnxruntime"
succeeds("detect", *flags, "--margin", 6)
print("command", searches[-1].margin)
assert "--margin" in refuses("detect", *flags, "--margin", 10)

service = Service(detector, Store(None, [red]), module.Search(), Limits())
with TestClient(make_app(service), "http://127.0.0.1") as client:
    assert client.post("/detect?margin=7", content=FRAME).status_code == 200
    print("route", searches[-1].margin)
    assert client.post("/detect?margin=10", content=FRAME).status_code == 422
    assert "Pad each box." in client.get("/openapi.json").text
"""


def test_one_new_field_reaches_python_the_commands_and_the_route():
    pytest.importorskip("fastapi")
    assert python(WITH_A_NEW_OPTION, cwd=ROOT).splitlines() == [
        "python 5",
        "margin must be a whole number from 1 to 9, not 10",
        "command 6",
        "route 7",
    ]


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        (SearchKeywords, {*declared(Search)} - NAMED_BY_EACH_METHOD),
        (StreamKeywords, {*declared(Search), *declared(StreamOptions)} - NAMED_BY_EACH_METHOD),
        (QueryKeywords, {*declared(QueryOptions)}),
        (IndexKeywords, {*declared(IndexOptions)}),
    ],
)
def test_an_editor_is_shown_every_option_and_no_other(keywords, options):
    assert set(keywords.__annotations__) == options


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (Detector.detect, SearchKeywords),
        (Detector.detect_batch, SearchKeywords),
        (Detector.submit, SearchKeywords),
        (Detector.submit_batch, SearchKeywords),
        (Detector.bind, SearchKeywords),
        (Detector.stream, StreamKeywords),
        (Detector.encode, QueryKeywords),
    ],
)
def test_each_method_names_its_options(method, keywords):
    options = inspect.signature(method).parameters["options"]
    assert options.annotation == f"Unpack[{keywords.__name__}]"


def test_every_query_option_is_saved(tmp_path):
    options = {
        "match": "instance",
        "words": ("a red square",),
        "turns": 4,
        "mirror": True,
        "colour": "any",
        "rotation": 30.0,
    }
    assert options.keys() == declared(QueryOptions).keys()
    Query.of(RED, **options).save(tmp_path / "red.jnnq")
    assert as_keywords(Query.load(tmp_path / "red.jnnq")) == options


def test_values_are_brought_to_their_plain_form():
    search = Search.of({"conf": np.float32(0.5), "tile": np.int64(64), "ignore": (1.2, 2, 3, 4)})
    assert search == Search(conf=0.5, tile=64, ignore=((1, 2, 3, 4),))
    assert (type(search.conf), type(search.tile)) == (float, int)
    assert StreamOptions.of({"end": math.inf, "max_hidden": None}) == StreamOptions(end=math.inf)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be a whole number from 1 up, not 0"),
        ({"stride": 1.5}, "stride must be a whole number"),
        ({"max_fps": 0}, "max_fps must be a number above 0"),
        ({"search_every": math.inf}, "search_every must be a number of seconds from 0 up"),
        ({"start": "1"}, "start must be a number of seconds"),
        ({"start": 3, "end": 2}, "leave no time"),
        ({"dpi": 5}, "dpi must be a number from 10 to 2400"),
        ({"min_size": 4}, "min_size must be a number of pixels from 8"),
        ({"min_size": 40, "max_size": 20}, "is over max_size"),
        ({"ignore": 3}, "list of boxes"),
        ({"exclusive": "no"}, "exclusive must be True or False"),
        ({"max_det": True}, "max_det must be a whole number"),
        ({"strid": 2}, "did you mean stride"),
        ({"threshold": 0.5}, "did you mean conf"),
    ],
)
def test_wrong_stream_options(spotter, options, message):
    with pytest.raises(JnnError, match=message):
        spotter.stream([spots.frame()], RED, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"turns": 25}, "turns must be a whole number from 1 to 24"),
        ({"rotation": 181}, "rotation must be a number of degrees from 0 to 180"),
        ({"colour": "red"}, "'similar', 'same' or 'any', not 'red'"),
        ({"words": [" "]}, "a few words"),
        ({"words": "a cup", "match": "appearance"}, "words match by kind"),
        ({"color": "same"}, "the option is colour"),
        ({"mirrored": True}, "did you mean mirror"),
    ],
)
def test_wrong_query_options(options, message):
    with pytest.raises(JnnError, match=message):
        Query.of(RED, **options)


@pytest.mark.parametrize("flag", ["--turns=25", "--match=red=like", "--dpi=5", "--tile=8"])
def test_a_flag_has_its_options_limits(flag):
    assert flag.split("=")[0] in refuses("detect", "a.png", flag)
