"""Make the folders of patterns and photos that the shipped detector is trained on.

    python -m export.patterns OUT --icons node_modules/@iconify-json --photos coco/images

docs/training.md lists the packages that supply the material. No brand's logo and no traffic sign
is let in. Look-alikes are saved as NAME~0.png, NAME~1.png, and so on.
"""

import contextlib
import json
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw

from export import goods
from export.studio import LEFT_OUT, NEAR_COPIES, Studio, fitted, rendered
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import list_images, read_image

SAVED_SIDE = 160


def save_pattern(image: Image.Image, path: Path) -> None:
    image = fitted(image.convert("RGBA"), SAVED_SIDE, SAVED_SIDE)
    if min(image.size) >= SAVED_SIDE / 7 and np.asarray(image)[..., 3].mean() > 25:
        image.save(path, compress_level=1)


def look_alikes(studio: Studio, photos: list[Image.Image], *seed: int) -> list[Image.Image]:
    """One design, and up to two that are easily taken for it."""
    kind, more = np.random.default_rng([*seed, 1]).random(2)
    drawn: list[Image.Image] = []
    for member in range(3 if kind < 0.28 else 1 + (more < 0.6) + (more < 0.25)):
        studio.rng, studio.twist = np.random.default_rng([*seed, 0]), None
        own = np.random.default_rng([*seed, 2 + member])
        if kind < 0.2:
            image = goods.pack(studio, own, photos)
        elif kind < 0.28:
            image = goods.part(studio.rng, own)
        else:
            studio.twist = own if member else None
            image = studio.mark()
        if image not in drawn:
            drawn.append(image)
    return drawn


def clip_art_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*.png"))
        if not LEFT_OUT.search(name := path.relative_to(folder).as_posix().lower())
        and not NEAR_COPIES.search(name)
        and not {"computer", "unsorted", "special"} & set(path.parts)  # these hold firms' marks
        and not path.is_symlink()
        and path.stat().st_size < 150_000
    ]


def save_diagrams(folder: Path, count: int, seed: int) -> None:
    for index in range(count):
        for member in range(2):
            variant = np.random.default_rng([seed, index, 4]) if member else None
            image = goods.diagram(np.random.default_rng([seed, index, 3]), variant)
            if image.getbbox():
                save_pattern(image, folder / f"diagram{index:05}~{member}.png")


def save_objects(folder: Path, labels: Path) -> None:
    """Real things, cut along the outlines in a COCO file that has images/ beside it."""
    content = json.loads(labels.read_text(encoding="utf-8"))
    files = {image["id"]: image["file_name"] for image in content["images"]}
    signs = {kind["id"] for kind in content["categories"] if LEFT_OUT.search(kind["name"])}
    for thing in content["annotations"]:
        if thing["iscrowd"] or thing["area"] < 40 * 40 or thing["category_id"] in signs:
            continue
        photo = read_image(labels.parent / "images" / files[thing["image_id"]]).convert("RGB")
        outline = Image.new("L", photo.size)
        for polygon in thing["segmentation"]:
            ImageDraw.Draw(outline).polygon(polygon, 255)
        photo.putalpha(outline)
        save_pattern(photo, folder / f"object{thing['id']}.png")


@click.command(help=__doc__)
@click.argument("out", type=Path)
@click.option("--icons", type=Path, required=True, help="The folder of @iconify-json packages.")
@click.option("--photos", type=Path, required=True, multiple=True, help="Folders of JPEG photos.")
@click.option("--objects", type=Path, help="A COCO file, whose outlined things become patterns.")
@click.option("--fonts", type=Path, default="/usr/share/fonts")
@click.option("--clip-art", type=Path, default="/usr/share/openclipart/png")
@click.option("--count", default=8000, help="Designs to draw; an eighth as much clip art is added.")
@click.option("--seed", default=0)
def main(
    out: Path,
    icons: Path,
    photos: list[Path],
    objects: Path | None,
    fonts: Path,
    clip_art: Path,
    count: int,
    seed: int,
) -> None:
    rng = np.random.default_rng(seed)
    for folder in ("patterns", "photos", "emoji"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    small = []
    for path in (p for folder in photos for p in list_images(folder, True) if p.suffix == ".jpg"):
        photo = read_image(path)
        photo.thumbnail((900, 900))
        photo.save(out / "photos" / path.name, quality=92)
        small.append(photo.resize((160, 120)))
    studio = Studio(icons, fonts, rng)
    used = [path.name for family in studio.families for path in family]
    (out / "fonts.json").write_text(json.dumps(used, indent=1), encoding="utf-8")
    for index in range(count):
        for member, image in enumerate(look_alikes(studio, small, seed, index)):
            save_pattern(image, out / "patterns" / f"mark{index:05}~{member}.png")
    save_diagrams(out / "patterns", count // 20, seed)
    if objects:
        save_objects(out / "patterns", objects)
    art = clip_art_in(clip_art)
    for index in rng.permutation(len(art))[: count // 8]:
        with contextlib.suppress(JnnError):  # a few are poster-sized
            save_pattern(read_image(art[index]), out / "patterns" / f"art{index:05}.png")
    for index, svg in enumerate(studio.icons["noto"] + studio.icons["fluent-emoji-flat"]):
        rendered(svg, 80).save(out / "emoji" / f"{index:04}.png")  # for export.narrow_darknet


if __name__ == "__main__":
    main()
