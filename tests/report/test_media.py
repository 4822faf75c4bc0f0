"""A find's picture never comes from another file of the same name."""

from pathlib import Path

from jnn_deploy.report.media import Locator


def touched(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def test_the_file_at_a_whole_path_beats_one_that_shares_only_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touched("day1/cam.jpg", "media/cam.jpg")
    locator = Locator(["day1/cam.jpg"], Path("media"))
    assert locator.locate("day1/cam.jpg") == Path("day1/cam.jpg")
    touched("media/day1/cam.jpg")
    assert locator.locate("day1/cam.jpg") == Path("media/day1/cam.jpg")


def test_a_name_that_two_sources_share_stands_for_neither(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touched("media/cam.jpg")
    assert Locator(["a/cam.jpg"], Path("media")).locate("a/cam.jpg") == Path("media/cam.jpg")
    assert Locator(["a/cam.jpg", "b/cam.jpg"], Path("media")).locate("a/cam.jpg") is None
