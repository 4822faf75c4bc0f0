import json
import os
import resource
import signal
import subprocess

import av
import pytest
from PIL import Image

from jnn_deploy import detector
from tests.support import clips, spots
from tests.support.commands import refuses, run, script, succeeds


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The current folder, with a clip, a photo and queries. Commands get the test engine."""
    monkeypatch.chdir(tmp_path)
    real = detector.Detector
    monkeypatch.setattr(
        detector,
        "Detector",
        lambda model, **pins: real(model, **pins) if model else spots.detector(),
    )
    clips.write("clip.mp4", clips.moving(12))
    Image.fromarray(spots.frame(red=(1, 2), green=(3, 0))[..., ::-1]).save("photo.png")
    (tmp_path / "queries" / "cool").mkdir(parents=True)
    for name, path in {"red": "red.png", "green": "cool/a.png", "blue": "cool/b.png"}.items():
        spots.query(name).pictures[0].save(f"queries/{path}")
    return tmp_path


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_clip_to_video_json_and_a_summary(work):
    result = succeeds(
        "detect",
        "--query",
        "queries",
        "cam=clip.mp4",
        "--save",
        "o.mp4",
        "--jsonl",
        "o.jsonl",
        "--summary",
        "s",
        "--track",
        "--stride",
        4,
    )
    assert result.stdout == ""
    records = lines(work / "o.jsonl")
    box = {
        "query": "red",
        "confidence": pytest.approx(0.99, abs=0.01),
        "xyxy": [0, 0, 16, 16],
        "angle": 0,
        "corners": [[0, 0], [16, 0], [16, 16], [0, 16]],
        "mirrored": False,
        "track": 1,
    }
    assert records[2] == {
        "source": "cam",
        "frame": 8,
        "time": 0.8,
        "width": 64,
        "height": 64,
        "detections": [box],
        "duration": 0.1,
        "searched": True,
        "queries": {"cool": 0.5, "red": 0.5},
        "lost": [],
    }
    assert [time for time, _ in clips.read("o.mp4")] == pytest.approx([0, 0.4, 0.8])
    assert "cam,red,total,0.000,1.200,1.200" in (work / "s.csv").read_text()


def test_pictures_print_their_boxes_and_names_stay_text(work):
    result = succeeds(
        "detect",
        "--query",
        "=1+1\x1b[2J=queries/red.png",
        "--query",
        "[b]<b>=photo.png#48,0,64,16",
        "photo.png",
        "--save",
        "o.png",
    )
    assert sorted(result.stdout.splitlines()) == [
        "photo.png: =1+1\\x1b[2J 1.00 at 16 32 32 48",
        "photo.png: [b]<b> 1.00 at 48 0 63 16",
    ]
    assert Image.open("o.png").tobytes() != Image.open("photo.png").tobytes()


def test_a_folder_with_clutter_and_one_broken_picture(work):
    folder = work / "in"
    folder.mkdir()
    for name in ("a.png", "a.PNG.jpg", "z.png"):
        (folder / name).write_bytes((work / "photo.png").read_bytes())
    for name in (".DS_Store", "._a.png", "a.xmp", "Thumbs.db", "m.png"):
        (folder / name).write_bytes(b"\0\5\26\7 not a picture")
    result = run(
        "detect", "--query", "queries/red.png", "in", "--jsonl", "o.jsonl", "--save", "drawn"
    )
    assert result.exit_code == 1
    assert "in/m.png is not an image" in result.stderr
    assert [record["source"] for record in lines(work / "o.jsonl")] == [
        "in/a.PNG.jpg",
        "in/a.png",
        "in/z.png",
    ]
    assert sorted(path.name for path in (work / "drawn").iterdir()) == [
        "a.PNG.jpg",
        "a.jpg",
        "z.jpg",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.mp4", "gone.mp4 does not exist"),
        ("empty", "is empty"),
        ("old.jsonl --jsonl old.mp4 --force", "is not a video"),
        ("notes.txt", "holds no video"),
        ("clip.mp4 clip.mp4", "two sources are named"),
        ("clip.mp4 --query gone.png", "gone.png does not exist"),
        ("clip.mp4 --query empty", "is empty"),
        ("clip.mp4 --query clip.mp4", "is not an image"),
        ("clip.mp4 --query queries", "two queries are named red"),
        ("clip.mp4 --engine gone.json", "does not exist"),
        ("clip.mp4 --engine empty", "is empty"),
        ("clip.mp4 --engine photo.png", "not a PyTorch checkpoint"),
        ("clip.mp4 --save old.mp4", "--force"),
        ("clip.mp4 --jsonl old.jsonl", "--force"),
        ("clip.mp4 --save ./clip.mp4 --force", "both an input and an output"),
        ("clip.mp4 --jsonl queries/red.png --force", "both an input and an output"),
        ("photo.png --save {source}.png --force", "both an input and an output"),
        ("clip.mp4 --save a.mp4 --jsonl a.mp4", "two outputs"),
        ("clip.mp4 --save a.avi", ".mp4"),
        ("clip.mp4 b=clip.mp4 --save a.mp4", "{source}"),
        ("photo.png --save a.mp4", ".jpg"),
        ("clip.mp4 --jsonl photo.png/a", "is a file, not a folder"),
        ("clip.mp4 --start 3 --end 2", "leave no time"),
        ("clip.mp4 --roi 100,100,200,200", "outside"),
        ("clip.mp4 --conf 7", "--conf"),
        ("clip.mp4 --ray auto --save a.mp4", "--jsonl a folder"),
        ("99", "cannot open camera99"),
    ],
)
def test_mistakes_change_nothing(work, arguments, message):
    (work / "empty").touch()
    for name in ("old.mp4", "old.jsonl", "notes.txt"):
        (work / name).write_text("kept\n" * 400)
    before = {path: path.read_bytes() for path in work.rglob("*.*")}
    assert message in refuses("detect", "--query", "queries/red.png", *arguments.split())
    assert {path: path.read_bytes() for path in work.rglob("*.*")} == before


def command(case, *arguments):
    out = case("darknet")
    return [
        *script("detect"),
        "--engine",
        out / "det.json",
        "--query",
        out / "query.png",
        "--conf",
        "0.1",
        *arguments,
    ]


def test_a_closed_pipe_is_no_traceback(work, case):
    clips.write("long.mp4", clips.moving(300))
    with subprocess.Popen(
        command(case, "long.mp4", "--jsonl", "-"), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert json.loads(process.stdout.readline())["frame"] == 0
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 141


@pytest.mark.parametrize("output", [("--jsonl", "old.jsonl"), ("--save", "old.mp4")])
def test_a_full_disk_keeps_the_file_that_was_to_be_replaced(work, case, output):
    (work / output[1]).write_text("kept")
    done = subprocess.run(
        command(case, "clip.mp4", *output, "--force"),
        capture_output=True,
        text=True,
        # With a cold cache the engines are raced. The limit would cut bytecode files short.
        env=os.environ | {"JNN_CACHE_DIR": str(work / "cache"), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)),
    )
    assert done.stderr.splitlines()[-1].startswith(f"Error: could not write {output[1]}"), (
        done.stderr
    )
    assert (work / output[1]).read_text() == "kept"
    assert not list(work.glob(".*"))


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name
)
def test_a_live_run_that_is_stopped_leaves_whole_files_and_no_password(work, case, number):
    path = work / "o.jsonl"
    path.write_text('{"source": "earlier", "frame": 0}\n{"source": "torn", "fra')
    with clips.Camera(work) as camera:
        process = subprocess.Popen(
            command(case, camera.url, "--jsonl", path, "--save", "{source}.mp4"),
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            clips.until(lambda: path.read_text().count("\n") > 60, 90)
        finally:
            process.send_signal(number)
            errors = process.communicate(timeout=30)[1]
    assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    (video,) = work.glob("127.0.0.1_*_????.mp4")
    records = lines(path)
    assert records[0]["source"] == "earlier"
    assert all(
        record["utc"] and record["source"].startswith("rtsp://127.0.0.1:") for record in records[1:]
    )
    assert camera.PASSWORD not in errors + path.read_text()
    with av.open(str(video)) as file:
        frames = sum(1 for _ in file.decode(video=0))
    if number == signal.SIGKILL:
        assert frames >= 20
    else:
        assert frames == len(records) - 1


def test_a_run_ends_with_its_answer(work):
    two = spots.frame(red=(1, 2))
    two[:16, :16] = spots.COLOURS["red"]
    Image.fromarray(two[..., ::-1]).save("two.png")
    pictures = succeeds("detect", "--query", "queries", "photo.png", "two.png", "--jsonl", "-")
    assert pictures.stderr.splitlines()[-2:] == [
        "red: 3 found, in 2 of 2 pictures",
        "cool: 1 found, in 1 of 2 pictures",
    ]
    clips.write("pass.mp4", [spots.frame(red=(n // 5, 0)) for n in range(20)] + [spots.frame()] * 5)
    regions = "--line", "gate=32,64,32,0", "--zone", "bay=0,30,64,30,64,64"
    video = succeeds("detect", "--query", "queries/red.png", "pass.mp4", *regions)
    assert video.stderr.splitlines()[-3:] == [
        "red: 1 found, on screen for 2.00 s of 2.50 s, at most 1 at once",
        "gate: 1 forward, 0 back",
        "bay: 0 entered, 0 exited",
    ]
