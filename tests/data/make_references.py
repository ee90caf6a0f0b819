"""Draws tests/data/references/."""

import random
from pathlib import Path

from PIL import Image

from tests.demo.pictures import draw_clutter


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.quantize(16, dither=Image.Dither.NONE).save(path, optimize=True)


def draw_references(folder: Path) -> None:
    """Those in first/ and second/ go with tests/data/images/wide. The rest come with Pillow's results."""
    rng = random.Random(1)
    for name, size in (("first", (64, 80)), ("second", (96, 64))):
        for number in range(2):
            save(draw_clutter(rng, size), folder / name / f"wide-{number}.png")
    for name, size in (("odd", (70, 109)), ("large", (200, 100))):
        save(draw_clutter(rng, size), folder / f"{name}.png")
    Image.new("1", (1600, 1200)).save(folder / "photo.png", optimize=True)
    odd, large = (Image.open(folder / f"{name}.png").convert("RGB") for name in ("odd", "large"))
    odd.resize((64, 112), Image.Resampling.LANCZOS).save(folder / "odd-64x112.png", optimize=True)
    save(large.reduce(2), folder / "half.png")
    corner = large.crop((100, 0, 200, 100)).resize((32, 32), Image.Resampling.LANCZOS)
    corner.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        folder / "large-corner-mirrored.png", optimize=True
    )


if __name__ == "__main__":
    draw_references(Path("tests/data/references"))
