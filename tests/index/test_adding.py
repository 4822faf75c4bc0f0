"""What is new, edited, moved or gone; and runs that are cut short."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from jnn_deploy import Index, JnnError, Query
from jnn_deploy.index import adding, catalogue, segments
from tests.support import clips, swatches
from tests.support.commands import ROOT
from tests.support.swatches import RED, picture, tinted

BALL = Query.described("a red ball")


def write(folder, count):
    """The lower its number, the better each matches."""
    folder.mkdir(exist_ok=True)
    for n in range(count):
        picture({(n % 4, 1): tinted(4 * n)}).save(folder / f"{n}.png")


def found(index, detector):
    return [os.path.relpath(result.source) for result in index.search(detector, BALL)]


def counts(added):
    return added.embedded, added.reused, added.unchanged, added.removed


def test_only_what_has_changed_is_embedded(index, detector, model, photos):
    write(photos, 5)
    assert counts(index.add(photos, detector)) == (5, 0, 0, 0)
    assert counts(index.add("photos", detector)) == (0, 0, 5, 0)

    (photos / "deep").mkdir()
    (photos / "0.png").rename(photos / "deep" / "moved.png")
    shutil.copy(photos / "1.png", photos / "copy.png")
    (photos / "2.png").unlink()
    picture().save(photos / "3.png")
    os.utime(photos / "4.png", (0, 0))
    assert counts(index.add([], detector)) == (1, 3, 1, 1)
    assert model.frames == 6
    names = ["deep/moved.png", "1.png", "copy.png", "4.png"]
    assert found(index, detector) == [f"photos/{name}" for name in names]
    assert len(index) == 4


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(index, detector, photos):
    picture({(0, 0): RED}).save(photos / "a.bmp")
    index.add(photos, detector)
    before = (photos / "a.bmp").stat()
    picture().save(photos / "a.bmp")
    os.utime(photos / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    index.add(photos, detector)
    assert found(index, detector) == []


def test_a_renamed_source_keeps_its_embeddings_and_loses_its_old_paths(index, detector, photos):
    write(photos, 2)
    index.add(photos, detector)
    photos.rename("pictures")
    assert counts(index.add("pictures", detector)) == (0, 2, 0, 0)
    assert found(index, detector) == ["pictures/0.png", "pictures/1.png"]
    assert index.add([], detector).errors == []


@pytest.mark.parametrize("leaves_a_folder", [False, True])
def test_a_source_that_is_not_mounted_stays(index, detector, photos, leaves_a_folder):
    write(photos, 2)
    index.add(photos, detector)
    photos.rename("elsewhere")
    if leaves_a_folder:
        photos.mkdir()
    added = index.add(photos, detector)
    assert (added.removed, added.errors) == (0, [])
    assert "not mounted" in added.warnings[0]
    assert found(index, detector) == ["photos/0.png", "photos/1.png"]
    with pytest.raises(JnnError, match="a rebuild would lose its files"):
        index.add([], detector, rebuild=True)
    assert index.forget(photos) == 2
    with pytest.raises(JnnError, match="has no file in"):
        index.forget(photos)
    assert len(index) == 0


def test_a_drive_inside_a_source_stays_and_a_plain_folder_goes(
    index, detector, photos, monkeypatch
):
    picture({(0, 0): RED}).save(photos / "here.png")
    write(photos / "drive", 1)
    write(photos / "folder", 2)
    is_mount = os.path.ismount
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda p: Path(p).name == "drive" or is_mount(p))
        index.add(photos, detector)
    shutil.rmtree(photos / "drive")
    shutil.rmtree(photos / "folder")
    added = index.add(photos, detector)
    assert found(index, detector) == ["photos/here.png", "photos/drive/0.png"]
    assert added.warnings[0].startswith(f"The drive that was at {photos / 'drive'} seems not")
    with pytest.raises(JnnError, match="drive is missing or empty, and a rebuild would lose"):
        index.add([], detector, rebuild=True)


def test_another_card_in_the_same_reader_deletes_nothing(index, detector, photos, monkeypatch):
    is_mount = os.path.ismount
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path) == photos or is_mount(path))
    write(photos, 2)
    index.add(photos, detector)
    photos.rename("first card")
    photos.mkdir()
    picture({(0, 0): RED}).save(photos / "other.png")
    assert counts(index.add(photos, detector)) == (1, 0, 0, 0)
    assert len(found(index, detector)) == 3


def test_sub_folders_stay_out_of_a_source_that_was_added_without_them(index, detector, photos):
    write(photos, 1)
    write(photos / "private", 3)
    index.add(photos, detector, recursive=False)
    for sources, rebuild in (([], False), (photos, False), ([], True)):
        index.add(sources, detector, rebuild=rebuild)
        assert found(index, detector) == ["photos/0.png"]


def test_forgetting_a_link_keeps_its_target(index, detector, photos):
    write(photos, 1)
    (photos / "link.png").symlink_to("0.png")
    index.add(photos, detector)
    index.forget(photos / "link.png")
    assert found(index, detector) == ["photos/0.png"]


def test_a_result_never_gives_another_files_pixels(index, detector, photos):
    write(photos, 1)
    index.add(photos, detector)
    (result,) = index.search(detector, BALL)
    picture().save(photos / "0.png")
    index.add([], detector, rebuild=True)
    with pytest.raises(JnnError, match="has changed since it was indexed"):
        result.frame  # noqa: B018


def test_a_rebuild_that_is_cut_short_keeps_the_old_index_and_goes_on(
    index, detector, model, photos
):
    write(photos, 4)
    index.add(photos, detector)

    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add([], detector, rebuild=True, progress=interrupt)
    assert len(found(index, detector)) == 4
    assert counts(index.add([], detector, rebuild=True)) == (1, 0, 3, 0)
    assert (len(found(index, detector)), model.frames) == (4, 8)
    assert sorted(os.listdir("archive")) == [".lock", "index.db"]


def test_a_clip_whose_drive_is_unplugged_keeps_its_frames(index, detector, photos):
    clips.write(photos / "clip.mp4", [swatches.frame({(n // 10 % 4, 0): RED}) for n in range(80)])

    def unplug(done, total):
        if done == 3:
            photos.rename("elsewhere")

    assert "vanished" in str(index.add(photos, detector, progress=unplug).errors[0])
    assert len(index) >= 3


def test_a_still_scene_shows_progress(index, detector, photos):
    clips.write(photos / "clip.mp4", [swatches.frame()] * 50)
    told = []
    index.add(photos, detector, progress=lambda done, total: told.append((done, total)))
    assert sorted(set(told)) == [(n, 5) for n in range(6)]


def test_bad_files_are_named_each_time_and_the_others_go_on(index, detector, photos):
    write(photos, 3)
    index.add(photos, detector)
    (photos / "0.png").write_text("no picture now")
    (photos / "empty.mp4").touch()
    (photos / "void.jpg").touch()
    (photos / "link.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.png")
    for _ in range(2):
        errors = " ".join(map(str, index.add(photos, detector).errors))
        for name in ("0.png", "empty.mp4", "void.jpg", "link.jpg", "pipe.png"):
            assert name in errors
    results = index.search(detector, BALL)
    assert [Path(result.source).name for result in results] == ["1.png", "2.png"]
    assert "not fully indexed: 3" in results.warnings[0]


def test_a_name_that_is_not_utf_8_is_found_and_read(index, detector, photos):
    picture({(0, 0): RED}).save(photos / os.fsdecode(b"caf\xe9.png"))
    index.add(photos, detector)
    (result,) = index.search(detector, BALL)
    assert result.source.endswith("caf%E9.png")
    assert result.frame[0, 0].tolist() == pytest.approx(RED[::-1], abs=2)


def test_a_file_that_changes_while_it_is_read_is_not_stored(index, detector, model, photos):
    write(photos, 1)
    run = model.run

    def run_and_edit(*arguments, **options):
        picture().save(photos / "0.png")
        return run(*arguments, **options)

    model.run = run_and_edit
    assert "changed while it was read" in str(index.add(photos, detector).errors[0])
    assert len(index) == 0


def test_it_is_searched_while_it_grows_and_a_second_writer_is_refused(
    index, detector, photos, monkeypatch
):
    monkeypatch.setattr(adding, "_BATCH_SECONDS", 0)
    write(photos, 4)
    reader = Index("archive")
    seen = []

    def meanwhile(done, total):
        if len(reader):
            seen.append(len(reader.search(detector, BALL)))
        with pytest.raises(JnnError, match="another program is adding"):
            reader.add(photos, detector)

    index.add(photos, detector, progress=meanwhile)
    assert sorted(set(seen)) == [1, 2, 3, 4]


def test_a_full_disk_loses_only_the_batch_at_hand(index, detector, photos, monkeypatch):
    monkeypatch.setattr(adding, "_BATCH_SECONDS", 0)
    write(photos, 12)
    index.add(photos / "0.png", detector)
    pages = Path("archive/index.db").stat().st_size // 4096
    connect = sqlite3.connect

    def on_a_small_disk(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute(f"PRAGMA max_page_count = {pages + 2}")
        return db

    with monkeypatch.context() as full:
        full.setattr(sqlite3, "connect", on_a_small_disk)
        with pytest.raises(JnnError, match="disk is full"):
            index.add(photos, detector)
    kept = len(index)
    assert 1 < kept < 12
    assert index.add(photos, detector).embedded == 12 - kept


KILLED = """
import os, signal, sys, threading
from pathlib import Path
from jnn_deploy import Index
from jnn_deploy.index import adding, segments
from tests.support import swatches

adding._BATCH_SECONDS = 0
segments.FRAMES = 8
segments._LEAST_STORED = 4
steps_left, calls_left = map(int, sys.argv[2:])

def step(done, total):
    global steps_left
    steps_left -= 1

def count_down(frame, event, function):
    global calls_left
    if steps_left <= 0 and event == "c_call" and function.__name__ in ("execute", "close"):
        calls_left -= 1
        if not calls_left:
            os.kill(os.getpid(), signal.SIGKILL)

with swatches.detector(swatches.Swatches(Path(sys.argv[1]))) as detector:
    sys.setprofile(count_down)
    threading.setprofile(count_down)
    Index("archive").add("photos", detector, max_fps=2, progress=step)
"""


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_seeded_moments_change_no_answer(
    index, detector, case, photos, monkeypatch, kills
):
    count = kills
    for n in range(count):
        picture({(n % 4, 1): tinted(n)}).save(photos / f"{n}.png")
    pages = [picture({(3, n): tinted(n)}) for n in range(4)]
    pages[0].save(photos / "pages.tif", save_all=True, append_images=pages[1:])
    frames = [swatches.frame({(n // 8 % 4, n // 32): tinted(n // 8)}) for n in range(120)]
    clips.write(photos / "clip.mp4", frames)
    rng = random.Random(kills)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    for _ in range(kills):
        steps = rng.randint(0, 4)  # of progress, and then calls to SQLite, until it is killed
        calls = rng.randint(1, 30 if steps else 100)
        command = [sys.executable, "-c", KILLED, case("kinds"), str(steps), str(calls)]
        assert subprocess.run(command, env=environment).returncode == -9
    pictures = count + len(pages) + 15
    assert 0 < len(index) < pictures

    monkeypatch.setattr(segments, "FRAMES", 8)
    monkeypatch.setattr(segments, "_LEAST_STORED", 4)
    answers = []
    for each in (index, Index("never cut")):
        each.add(photos, detector, max_fps=2)
        answers.append([result.to_record() for result in each.search(detector, BALL, top=100)])
    assert len(index) == len(answers[0]) == pictures
    assert answers[0] == answers[1]


def test_a_clip_goes_on_from_where_it_was_cut(index, detector, model, photos):
    frames = [swatches.frame({(n // 10 % 4, 0): RED}) for n in range(80)]
    clips.write(photos / "clip.mp4", frames)

    def interrupt(done, total):
        if done >= 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.add(photos, detector, progress=interrupt)
    assert len(index) == 5
    index.add(photos, detector)
    assert (len(index), model.frames) == (8, 8)


def test_a_folder_of_other_files_is_not_made_an_index(detector, photos):
    write(photos, 1)
    with pytest.raises(JnnError, match="name the index's own folder first"):
        Index(photos).add("clips", detector)
    with pytest.raises(JnnError, match="does not exist"):
        Index("archive").add("clips", detector)
    assert (os.listdir(photos), os.listdir()) == (["0.png"], ["photos"])


def change_database(statement):
    with closing(sqlite3.connect("archive/index.db")) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("UPDATE header SET json = replace(json, 'kinds-', 'other-')", "with the model other-"),
        (f"PRAGMA user_version = {catalogue.FORMAT + 1}", f"has format {catalogue.FORMAT + 1}"),
    ],
)
def test_another_model_or_a_newer_format_is_refused_until_it_is_rebuilt(
    index, detector, photos, spoil, cause
):
    write(photos, 2)
    index.add(photos, detector)
    change_database(spoil)
    for call in (lambda: index.search(detector, BALL), lambda: index.add(photos, detector)):
        with pytest.raises(JnnError, match=f"{cause}.*jnn-index --rebuild archive$"):
            call()
    assert index.add([], detector, rebuild=True).embedded == 2
    assert len(index.search(detector, BALL)) == 2


def test_a_damaged_index_is_rebuilt_from_the_sources_given(index, detector, photos):
    write(photos, 2)
    index.add(photos, detector)
    Path("archive/index.db").write_text("no database" * 100)
    with pytest.raises(JnnError, match=r"damaged.*--rebuild archive SOURCE"):
        index.search(detector, BALL)
    assert index.add(photos, detector, rebuild=True).embedded == 2


def test_options_are_fixed_when_it_is_made_and_outlast_a_rebuild(index, detector, model, photos):
    write(photos, 1)
    index.add(photos, detector, tile=80)
    with pytest.raises(JnnError, match="was made with --tile 80"):
        index.add(photos, detector, tile=64)
    index.add([], detector, rebuild=True)
    assert model.frames == 2 * (1 + 4)
