"""The model card's picture: the sample box under twelve conditions, at the default threshold."""

from pathlib import Path

import click
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from benchmarks import setting
from jnn_deploy import Detector
from jnn_deploy.cli.common import Command
from jnn_deploy.imaging import drawing
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.video.overlay import draw_detections


def covered(scene: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    scene = scene.copy()
    scene.paste(drawing.GREY, box)
    return scene


def conditions(scene: Image.Image) -> dict[str, tuple[Image.Image, int | None]]:
    """Each with the tile size to search it with."""
    far = ImageOps.expand(scene, (704, 348), drawing.GREY)
    turned = {
        n: scene.rotate(n, Image.Resampling.BICUBIC, fillcolor=drawing.GREY) for n in (45, 90)
    }
    return {
        "as it is": (scene, None),
        "blurred": (scene.filter(ImageFilter.GaussianBlur(3)), None),
        "dark": (ImageEnhance.Brightness(scene).enhance(0.2), None),
        "squeezed": (scene.resize((scene.width // 2, scene.height)), None),
        "half covered": (covered(scene, (80, 150, 185, 305)), None),
        "covered, so absent": (covered(scene, (80, 150, 290, 305)), None),
        "in a 1080p frame": (far, None),
        "the same, --tile 640": (far, 640),
        "turned 45 degrees": (turned[45], None),
        "turned 90 degrees": (turned[90], None),
        "upside down": (scene.rotate(180), None),
        "negative": (ImageOps.invert(scene), None),
    }


@click.command(cls=Command, help=__doc__)
@click.option("--out", type=Path, default="docs/images/conditions.jpg")
def main(out: Path) -> None:
    tiles = []
    with Detector(precision="fp32") as detector:
        query = detector.encode(setting.SAMPLES / "box.png")
        for name, (picture, tile) in conditions(to_picture(setting.SAMPLES / "scene.png")).items():
            found = detector.detect(picture, query, tile=tile)
            scores = ", ".join(f"{score:.2f}" for score in found.confidence) or "nothing"
            tiles.append((draw_detections(picture.copy(), found), f"{name}: {scores}"))
    drawing.save_picture(drawing.sheet([tiles[n : n + 4] for n in range(0, len(tiles), 4)]), out)


if __name__ == "__main__":
    main()
