"""jnn-index, jnn-detect --index, reports of its matches, and the server's routes."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from jnn_deploy import Query
from jnn_deploy._support import progress
from jnn_deploy.options.search import Search
from tests.support import clips, swatches
from tests.support.commands import refuses, run, succeeds
from tests.support.swatches import RED, picture, tinted

FIND = ["--index", "archive", "--text", "ball=a red ball"]


@pytest.fixture(autouse=True)
def archive(photos, case, monkeypatch):
    def detector(*arguments, **options):
        return swatches.detector(swatches.Swatches(case("kinds")))

    monkeypatch.setattr("jnn_deploy.report.run.Detector", detector)
    monkeypatch.setattr("jnn_deploy.detector.Detector", detector)
    for green in (10, 25, 70):
        picture({(1, 2): tinted(green)}).save(photos / f"{green}.png")
    pages = [picture({(0, 0): tinted(green)}) for green in (35, 30)]
    pages[0].save(photos / "scan.tif", save_all=True, append_images=pages[1:])
    shots = [{}, {(3, 0): tinted(20)}, {}, {(1, 1): RED}]
    clips.write(photos / "clip.mp4", [swatches.frame(shots[n // 10]) for n in range(40)])
    told = succeeds("index", "archive", "photos").stdout
    assert told.startswith("Files: 5 new or edited. Pictures in the index: 9,")


def test_the_command_says_what_it_did_and_fails_for_a_bad_file(photos):
    (photos / "25.png").unlink()
    (photos / "bad.jpg").write_text("no picture")
    done = run("index", "archive")
    assert done.stdout.startswith("Files: 4 unchanged, 1 removed.")
    assert done.exit_code == 1
    assert "the work is done without one file" in done.stderr
    assert "bad.jpg" in done.stderr
    assert succeeds("index", "archive", "--forget", "photos/clip.mp4").stdout.startswith(
        "Files: 1 removed. Pictures in the index: 4,"
    )


def test_matches_are_printed_best_first_and_weak_ones_are_marked(photos):
    lines = succeeds("detect", *FIND, "--top", 7).stdout.replace(f"{photos}/", "").splitlines()
    assert [line.partition(": ball")[0] for line in lines] == [
        "clip.mp4 3.00s to 4.00s",
        "10.png",
        "clip.mp4 1.00s to 2.00s",
        "25.png",
        "scan.tif page 2",
        "scan.tif",
        "70.png",
    ]
    assert [line.endswith("(under the threshold)") for line in lines] == [False] * 6 + [True]
    for conf in ("0.5", "ball=0.5"):
        assert len(succeeds("detect", *FIND, "--top", 7, "--conf", conf).stdout.splitlines()) == 6


def test_weak_matches_take_no_place_from_a_query_with_a_lower_threshold():
    strict = ["--text", "rare=a red thing", "--conf", "rare=0.999", "--conf", "ball=0.5"]
    lines = succeeds("detect", *FIND, *strict, "--top", 2).stdout.splitlines()
    assert [": ball 0.9" in line for line in lines] == [True, True]


def test_a_match_that_was_wrong_is_taught(photos):
    swatches.swatch(RED).save("rex.png")
    picture({(2, 2): (200, 128, 128)}).save(photos / "fido.png")
    succeeds("index", "archive")

    def find(query, results):
        succeeds(
            "detect", "--index=archive", "--match=instance", "--query", query, "--jsonl", results
        )
        return {Path(r["source"]).name: r for r in map(json.loads, Path(results).open())}

    fido = find("rex.png", "first.jsonl")["fido.png"]
    verdict = {"source": fido["source"], "frame": 0, "query": "rex", "verdict": "wrong"}
    verdict["xyxy"] = fido["detections"][0]["xyxy"]
    Path("decisions.json").write_text(json.dumps({"finds": [verdict]}))
    teach = ["--decisions=decisions.json", "--teach=rex.png", "--into=taught"]
    succeeds("report", "first.jsonl", "--out=report", *teach)
    assert list(find("taught/rex.jnnq", "second.jsonl")) == ["clip.mp4"]


def test_nothing_matches_is_said_and_leaves_no_old_results():
    Path("found.jsonl").write_text("of another search")
    assert "exists" in refuses("detect", *FIND, "--jsonl", "found.jsonl")
    done = run("detect", *FIND, "--conf", 0.9999, "--jsonl", "found.jsonl", "--force", "--require")
    assert (done.exit_code, Path("found.jsonl").read_text()) == (3, "")
    assert "Nothing was found for ball: its best candidate scored 0.98" in done.stderr


def test_matches_are_saved_and_a_missing_file_stops_no_other(photos):
    (photos / "10.png").unlink()
    done = run("detect", *FIND, "--save", "found", "--jsonl", "found.jsonl")
    assert done.exit_code == 1
    assert "10.png is missing" in done.stderr
    saved = sorted(path.name for path in Path("found").iterdir())
    assert saved == ["25.jpg", "clip-1.00s.jpg", "clip-3.00s.jpg", "scan-page2.jpg", "scan.jpg"]
    assert Image.open("found/clip-3.00s.jpg").getpixel((48, 56)) == pytest.approx(RED, abs=12)
    assert len(Path("found.jsonl").read_text().splitlines()) == 6
    run("detect", *FIND, "--save", "found", "--force")
    assert sorted(path.name for path in Path("found").iterdir()) == saved


def test_save_never_replaces_an_indexed_file(photos):
    picture().save(photos / "10.jpg")
    before = (photos / "10.jpg").read_bytes()
    succeeds("index", "archive")
    assert "both an input and an output" in refuses("detect", *FIND, "--save", photos, "--force")
    assert (photos / "10.jpg").read_bytes() == before


def test_an_instance_that_nothing_comes_near_is_told_of():
    swatches.swatch((20, 20, 240)).save("blue.png")
    told = succeeds("detect", "--index=archive", "--query=blue.png", "--match=instance").stderr
    assert "Matches among 9 pictures: 0.\nNothing was found for blue: no candidate" in told


def test_a_report_shows_every_match_and_counts_those_that_passed(photos):
    succeeds("detect", *FIND, "--top", 7, "--jsonl", "found.jsonl")
    succeeds("report", "found.jsonl", "--out", "report", "--crops")
    with open("report/counts.csv", encoding="utf-8-sig") as table:
        counts = {Path(row["source"]).name: row["ball"] for row in csv.DictReader(table)}
    assert counts == {
        "clip.mp4, 3.00s to 4.00s": "1",
        "clip.mp4, 1.00s to 2.00s": "1",
        "10.png": "1",
        "25.png": "1",
        "70.png": "0",
        "scan.tif": "1",
        "scan.tif, page 2": "1",
    }
    (crop,) = Path("report/crops/ball").glob("clip*-30-*.png")
    assert Image.open(crop).getpixel((16, 16)) == pytest.approx(RED, abs=6)
    assert (
        succeeds("report", "found.jsonl", "--out", "all", "--conf", 0.12).stdout.split()[-1] == "7"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*FIND, "photos"], "photos is given too"),
        ([*FIND, "--track"], "--track does not go with --index"),
        ([*FIND, "--ray", "here"], "--ray does not go with --index"),
        ([*FIND, "--summary", "s"], "no video to show"),
        ([*FIND, "--save", "one.jpg"], "can hold one match"),
        ([*FIND, "--save", "photos"], "photos is not empty"),
        ([*FIND, "--jsonl", "archive/index.db", "--force"], "both an input and an output"),
        (["--index", "photos", "--text", "a ball"], "no index in photos"),
        (["photos", "--text", "a ball", "--top", 3], "--top is for an index"),
        (["--text", "a ball"], "Missing argument"),
    ],
)
def test_mistakes(arguments, cause):
    assert cause in refuses("detect", *arguments)


def test_a_log_file_is_told_the_time_left(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    lines = []
    with progress.lasting_progress("pictures", lines.append) as tell:
        for done in range(100):
            now[0] = 2.0 * done
            tell(done, 1000)
    assert lines[:2] == [
        "3 of 1,000 pictures, about 33 min left",
        "34 of 1,000 pictures, about 32 min left",
    ]


@pytest.fixture
def client(detector, index):
    pytest.importorskip("fastapi")
    from fastapi.testclient import TestClient

    from jnn_deploy.serve.app import make_app
    from jnn_deploy.serve.guard import Limits
    from jnn_deploy.serve.service import Service
    from jnn_deploy.serve.store import Store

    looks = Query.of(picture({(0, 0): RED}), "looks")
    service = Service(detector, Store(None, [looks]), Search(), Limits(), index=index)
    with TestClient(make_app(service), "http://127.0.0.1:8000") as opened:
        yield opened


def matches(client, content=None, **parameters):
    reply = client.post("/index/search", params=parameters, content=content)
    assert reply.status_code == 200, reply.text
    return reply.json()["matches"]


def reference(match):
    return f"{match['id']}:{','.join(map(str, match['detections'][0]['xyxy']))}"


def test_the_route_gives_the_commands_matches_and_their_pictures(client):
    lines = succeeds(
        "detect", "--index=archive", "--text=a red ball", "--top=7", "--jsonl=-"
    ).stdout
    found = matches(client, words="a red ball", top=7)
    ids = [match.pop("id") for match in found]
    assert found == [json.loads(line) for line in lines.splitlines()]
    shown = Image.open(io.BytesIO(client.get(f"/index/pictures/{ids[0]}?side=64").content))
    assert shown.size == (64, 64)
    assert shown.getpixel((24, 24)) == pytest.approx(RED, abs=8)


def test_a_search_is_refined_by_its_matches(client, model, photos):
    by_name = {Path(m["source"]).name: m for m in matches(client, words="a red ball", top=7)}
    greenest = reference(by_name["70.png"])
    found = matches(client, like=greenest, match="instance", top=2)
    assert Path(found[0]["source"]).name == "70.png"
    boxed = matches(client, (photos / "70.png").read_bytes(), box="32,64,64,96", match="instance")
    assert boxed[0]["detections"] == found[0]["detections"]

    before = model.frames
    found = matches(client, words="a red ball", unlike=[reference(by_name["10.png"])], top=9)
    assert "10.png" not in [Path(match["source"]).name for match in found]
    assert [match["rank"] for match in found] == list(range(1, len(found) + 1))
    matches(client, like=greenest, unlike=[reference(by_name["10.png"])])
    assert model.frames == before + 1


def test_only_what_was_indexed_is_shown(client, photos, tmp_path):
    by_name = {Path(m["source"]).name: m["id"] for m in matches(client, words="a red ball")}
    picture({(0, 0): (0, 0, 0)}).save(tmp_path / "private.png")
    (photos / "10.png").unlink()
    (photos / "10.png").symlink_to(tmp_path / "private.png")
    shutil.copy(photos / "25.png", tmp_path / "same.png")
    (tmp_path / "same.png").replace(photos / "25.png")
    assert client.get(f"/index/pictures/{by_name['10.png']}").status_code == 404
    assert client.get(f"/index/pictures/{by_name['25.png']}").status_code == 200
    assert client.get("/index/pictures/999").status_code == 404
    assert client.get("/index/pictures/private.png").status_code == 422


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "nothing to look for"),
        ({"words": "a cat, a dog"}, "is a list"),
        ({"words": "a ball", "match": "instance"}, "needs a picture"),
        ({"words": "a ball", "box": "0,0,9,9"}, "no picture to cut it from"),
        ({"like": "1:500,500,600,600"}, "outside"),
        ({"query": "looks"}, "matches by appearance"),
        ({"path": "photos"}, "no option 'path'"),
    ],
)
def test_the_routes_refusals(client, parameters, cause):
    assert cause in client.post("/index/search", params=parameters).json()["cause"]
