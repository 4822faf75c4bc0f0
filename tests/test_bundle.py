import json
import os
import shutil
from contextlib import suppress

import pytest

from jnn_deploy import Detector, JnnError, bundle
from jnn_deploy.bundle import open_bundle
from jnn_deploy.export.exporting import Export, export
from tests.support import cases


def found(folder, engine="det.json"):
    with Detector(folder / engine, precision="fp32", device="cpu") as detector:
        return detector.detect(folder / "target.png", detector.encode(folder / "query.png"))


def test_moved_read_only_and_saved_by_notepad(tiny, tmp_path):
    moved = tiny.rename(tmp_path / "mōved here")
    text = (moved / "det.json").read_text()
    (moved / "det.json").write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    before = sorted(moved.iterdir())
    for path in (*before, moved):
        path.chmod(0o555)
    cases.assert_same(found(moved, "det.fp16.onnx"), found(moved, "ckpt.pt"))
    assert sorted(moved.iterdir()) == before
    assert open_bundle(moved / "det.json").checkpoint() == moved / "ckpt.pt"
    moved.chmod(0o755)


def edit(folder, change):
    content = json.loads((folder / "det.json").read_text())
    change(content)
    (folder / "det.json").write_text(json.dumps(content))


DAMAGE = {
    r"det\.query\.onnx is missing": lambda f: (f / "det.query.onnx").unlink(),
    r"det\.onnx is damaged, or from another export": lambda f: shutil.copy(
        f / "det.fp16.onnx", f / "det.onnx"
    ),
    "newer jnn-deploy": lambda f: edit(f, lambda c: c.update(format=4, graphs=None)),
    "not UTF-8": lambda f: (f / "det.json").write_text((f / "det.json").read_text(), "utf-16"),
    "not a bundle's manifest": lambda f: (f / "det.json").write_text('{"images": []}'),
    "matching regex": lambda f: edit(f, lambda c: c["graphs"]["frame"].update(file="../det.onnx")),
    "lists no frame graph": lambda f: edit(f, lambda c: c["graphs"].pop("frame")),
    "was edited": lambda f: edit(f, lambda c: c["frame_input"].update(sizes=[[64, 64]])),
    "was edited or damaged": lambda f: edit(
        f, lambda c: c["graphs"]["query"]["outputs"][0].update(name="x")
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_bundle_is_refused_by_name(tiny, message):
    DAMAGE[message](tiny)
    with pytest.raises(JnnError, match=message):
        found(tiny)


def test_the_default_thresholds_may_be_edited(tiny):
    edit(tiny, lambda content: content.update(conf=1.0, iou=0.2))
    assert len(found(tiny)) == 0


class Killed(BaseException):
    pass


@pytest.mark.parametrize("cleans_up", [True, False], ids=["an error", "a kill"])
def test_an_export_stopped_at_any_rename_leaves_one_whole_bundle(
    tiny, case, monkeypatch, cleans_up
):
    source, replace, families = cases.manifest(case("koch")), os.replace, []
    for allowed in range(99):
        left = [allowed]

        def limited(*paths, left=left):
            left[0] -= 1
            if left[0] == -1 or (left[0] < 0 and not cleans_up):
                raise Killed
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(bundle.os, "replace", limited)
            with suppress(Killed):
                export(source, Export(tiny, "det", trt=False, force=True))
        opened = open_bundle(tiny / "det.json")
        assert all(opened.file(name) for name in opened.manifest.files)
        families.append(opened.manifest.family)
        if families[-1] == "koch":
            break
    assert families[-2:] == ["darknet", "koch"]
    assert len(families) > 10
    assert not list(tiny.glob(".*"))


def test_a_checkpoint_path_that_the_system_refuses_is_just_not_found(tiny):
    path = tiny / "det.json"
    path.write_text(path.read_text().replace('"ckpt.pt"', f'"{"x" * 600}"'))
    assert open_bundle(path).checkpoint() is None
