"""What programs and documents rely on: names, flags, saved formats, the README and the examples."""

import dataclasses
import graphlib
import importlib
import inspect
import json
import re
import runpy
import shlex
import shutil
import sys

import grimp
import numpy as np
import pytest

import jnn_deploy
import jnn_deploy.video
from jnn_deploy import Detector, Gallery, Query, Recognizer
from jnn_deploy.imaging.images import to_pixels
from jnn_deploy.options.index import IndexKeywords
from jnn_deploy.options.query import QueryKeywords
from jnn_deploy.options.search import SearchKeywords
from jnn_deploy.options.stream import StreamKeywords
from tests.support import clips, marks, plans, swatches
from tests.support.commands import MODULES, ROOT, python, succeeds

SAMPLES = ROOT / "examples" / "samples"
COMMANDS = "bench count detect eval export index info match report serve train".split()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
CLASSES = {
    "jnn_deploy": [name for name in jnn_deploy.__all__ if name != "export_model"],
    "jnn_deploy.detector": ["Pending"],
    "jnn_deploy.recognizer": ["Match"],
    "jnn_deploy.video": jnn_deploy.video.__all__,
}
KEYWORDS = {
    f"Unpack[{each.__name__}]": each
    for each in (IndexKeywords, QueryKeywords, SearchKeywords, StreamKeywords)
}


def command(name):
    return importlib.import_module(f"jnn_deploy.cli.{MODULES.get(name, name)}").main


def arguments(member):
    """Their names, with a star before each that must be given by name."""
    if not (inspect.isfunction(member) or inspect.ismethod(member)):
        return []
    names = []
    for parameter in inspect.signature(member).parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD and parameter.annotation in KEYWORDS:
            names += [f"*{name}" for name in KEYWORDS[parameter.annotation].__annotations__]
        elif parameter.kind == parameter.KEYWORD_ONLY:
            names.append(f"*{parameter.name}")
        elif parameter.name != "self":
            names.append(parameter.name)
    return names


def members(cls):
    """Each public one, with its arguments."""
    found = {}
    if dataclasses.is_dataclass(cls):
        found = {field.name: [] for field in dataclasses.fields(cls)}
    for name, member in inspect.getmembers(cls):
        if name == "__init__" or not name.startswith("_"):
            found[name] = arguments(member)
    return found


def public_names():
    names = {"jnn_deploy.export_model": arguments(jnn_deploy.export_model)}
    for name in COMMANDS:
        parameters = command(name).params
        names[f"jnn-{name}"] = [flag for parameter in parameters for flag in parameter.opts]
    for module, classes in CLASSES.items():
        for name in classes:
            cls = getattr(importlib.import_module(module), name)
            for member, its_arguments in members(cls).items():
                names[f"{module}.{name}.{member}"] = its_arguments
    return names


def test_the_manuals_names_arguments_and_flags_are_still_there():
    now = public_names()
    for name, pinned in json.loads((ROOT / "tests" / "formats" / "api.json").read_text()).items():
        assert set(pinned.split()) <= set(now[name]), name
        if not name.startswith("jnn-"):
            positional = [word for word in pinned.split() if not word.startswith("*")]
            assert now[name][: len(positional)] == positional, name


@pytest.mark.parametrize("version", sorted((ROOT / "tests" / "formats").glob("[0-9]*")), ids=str)
def test_files_of_each_format_version_open(version):
    wanted = json.loads((version / "expected.json").read_text())
    query = Query.load(version / "query.jnnq")
    assert (query.name, query.conf, len(query.pictures)) == ("thing é", 0.25, 2)
    for model in ("det.json", "det.pt"):
        with Detector(version / model, device="cpu", precision="fp32") as detector:
            scores = detector.engine.scores(query.pictures[0], query.pictures).ravel()
            np.testing.assert_allclose(
                scores[:: wanted.get("every", 1)], wanted["detector"], atol=1e-4
            )
    for model in ("rec.json", "rec.pt") if "recognizer" in wanted else ():
        with Recognizer(version / model, device="cpu") as recognizer:
            scores = recognizer.score(query.pictures[0], Gallery.load(version / "gallery.zip"))
            np.testing.assert_allclose(scores, wanted["recognizer"], atol=1e-4)


def test_a_users_bundle_opens():
    folder = ROOT / "tests" / "formats" / "own"
    wanted = json.loads((folder / "expected.json").read_text())
    with Detector(folder / "det.json", "onnxruntime", "fp32", "cpu") as detector:
        found = detector.detect(SAMPLES / "scene.png", detector.encode(SAMPLES / "box.png"), 0.1)
    np.testing.assert_allclose(found.xyxy[0], wanted["xyxy"], atol=0.05)
    assert found.confidence[0] == pytest.approx(wanted["score"], abs=1e-4)


def test_format_3s_words_and_decisions_open(tmp_path):
    folder = ROOT / "tests" / "formats" / "3"
    query, looks = Query.load(folder / "words.jnnq"), Query.load(folder / "query.jnnq")
    assert (query.match, query.words) == ("instance", ("a red mug",))  # it says "both"
    assert query.surroundings[0].box == (8, 4, 30, 28)
    assert (looks.turns, looks.mirror, looks.colour) == (4, True, "any")
    given = folder / "results.jsonl", "--decisions", folder / "decisions.json"
    assert succeeds("report", *given, "--out", tmp_path).stdout.split()[-3:] == ["red", "0.00", "1"]


def test_help_imports_nothing_heavy_and_only_the_torch_folders_import_torch():
    code = """
import importlib, pkgutil, sys, jnn_deploy
for name in sys.argv[1:]:
    importlib.import_module(f"jnn_deploy.cli.{name}").main(["--help"], standalone_mode=False)
assert not {"numpy", "PIL", "av", "onnx", "onnxruntime", "rich"} & set(sys.modules)
sys.modules["torch"] = None
def walk(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        with_torch = {"models", "training", "checkpoint", "onnx_graphs", "torch", "eager"}
        with_torch |= {"torch_graph", "torch_operators", "torch_network", "tracing", "own_eager"}
        with_torch |= {"weights"}
        if found.name.endswith("own.decoding"):
            continue
        if not {*with_torch, "triton_model"} & set(found.name.split(".")[1:]):
            module = importlib.import_module(found.name)
            found.ispkg and walk(module)
walk(jnn_deploy)
"""
    assert python(code, *(MODULES.get(n, n) for n in COMMANDS)).count("Usage:") == len(COMMANDS)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("jnn-")]


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A folder with the samples, and a clip in which the sample box is seen."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "examples/samples")
    clips.write("clip.mp4", [to_pixels(SAMPLES / "scene.png").copy()] * 4)
    return tmp_path


def test_the_readmes_examples_run(work, capsys):
    shutil.copy(ROOT / "tests" / "formats" / "1" / "det.pt", "ckpt.pt")
    shutil.copy(SAMPLES / "box.png", "logo.png")
    for name, *args in commands_in(ROOT / "README.md"):
        if "kinds" in args or "--text" in args:  # tests/slow has the real model
            continue
        succeeds(name.removeprefix("jnn-"), *args)
    assert len(clips.read("out.mp4")) == len((work / "out.jsonl").read_text().splitlines()) == 4
    for code in blocks(ROOT / "README.md", "python"):
        exec(code, {})
    assert capsys.readouterr().out.count("['logo']") == 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_commands_parse_and_their_links_lead_somewhere(page):
    for name, *args in commands_in(page):
        command(name.removeprefix("jnn-")).make_context(name, args)
    for code in blocks(page, "python"):
        compile(code, page.name, "exec")
    for path, anchor in re.findall(LINK, page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_pages_are_those_of_the_code_and_every_flag_is_explained():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "reference.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python scripts/reference.py"
    flags = [flag for name in COMMANDS for flag in command(name).params if hasattr(flag, "help")]
    assert [flag.opts for flag in flags if flag.opts[0].startswith("-") and not flag.help] == []


def test_the_manual_cites_every_result_file_and_no_other():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    results = {path.name for path in (ROOT / "benchmarks" / "results").iterdir()}
    assert set(re.findall(r"benchmarks/results/([\w.]+)\)", manual)) == results


@pytest.mark.parametrize(
    ("example", "args", "line", "count"),
    [
        ("opencv_loop", [], "box 0.", 4),
        ("several_cameras", ["clip.mp4"], "a new sighting", 2),
        ("with_supervision", ["last.jpg"], "1 of 1 in the left half", 4),
    ],
)
def test_the_examples_run(work, monkeypatch, capsys, example, args, line, count):
    monkeypatch.setattr(sys, "argv", ["", str(SAMPLES / "box.png"), "clip.mp4", *args])
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert capsys.readouterr().out.replace("box 1.", "box 0.").count(line) == count


def test_the_guides_commands_run(work, case, monkeypatch):
    kinds = swatches.Swatches(case("kinds"))
    monkeypatch.setattr("jnn_deploy.detector.Detector", lambda *a, **k: swatches.detector(kinds))
    scene = marks.Scene((320, 200))
    scene.put("word", (90, 50), 120)
    scene.put("52", (220, 120), 70)
    corners = scene.put("7", (60, 150), 20)
    clips.write("match.mp4", [scene.pixels] * 5)
    for folder in ("logos", "packs", "photos", "shelves"):
        (work / folder).mkdir()
    for path in ("shelves/a.png", "screen.png"):
        scene.picture.save(path)
    for name, path in (
        ("word", "logos/word"),
        ("52", "packs/52"),
        ("38", "packs/38"),
        ("word", "part"),
    ):
        marks.mark(name).save(f"{path}.png")
    scene.picture.crop((*corners[0], *corners[2])).save("icon.png")
    scene.picture.rotate(90, expand=True).save("table.png")
    tray, _, box = marks.tray(36, 14)
    tray.crop((box[0] - 36, box[1] - 36, *tray.size)).save("tray.png")
    plans.write(work, (100, 100), 4)
    photo = swatches.picture({(1, 1): swatches.RED})
    photo.save("photos/park.png")
    photo.crop((31, 31, 65, 65)).save("rex.png")
    (work / "decisions.json").write_text('{"thresholds": {"word": 0.4}}')
    (work / "plan.json").write_text("{}")
    for name, *args in commands_in(ROOT / "docs" / "guides.md"):
        succeeds(name.removeprefix("jnn-"), *args)
    assert "match.mp4,word,0.500,1,5" in (work / "corrected/totals.csv").read_text()
    assert Query.load("taught/word.jnnq").conf == 0.4
    assert len(list((work / "rex/crops/rex").iterdir())) == 1
    assert (work / "counts/counts.csv").read_text().split()[1] == "shelves/a.png,0,1"
    assert json.loads((work / "part.jsonl").read_text())["detections"][0]["angle"] == pytest.approx(
        90, abs=1
    )


def test_no_modules_import_each_other_in_a_circle():
    """Imports for types, and those inside functions, count too."""
    graph = grimp.build_graph("jnn_deploy", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
