"""Draws the pairs of tests/demo/edit/, and the references of tests/data/references/."""

import random
from pathlib import Path

from PIL import Image

from tests.demo.pictures import COLOURS, SHAPES, Canvas, draw_clutter

PAIRS = 60


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.quantize(16, dither=Image.Dither.NONE).save(path, optimize=True)


def draw_blue_backgrounds(folder: Path) -> None:
    """The caption names neither colour, shape nor place, so only the reference can give them."""
    rng = random.Random(0)
    colours = [name for name in COLOURS if name != "blue"]
    for number in range(PAIRS):
        colour, background = rng.sample(colours, 2)
        place = rng.uniform(0.36, 0.64), rng.uniform(0.36, 0.64), rng.uniform(0.26, 0.34)
        for side, behind in (("before", background), ("after", "blue")):
            canvas = Canvas(COLOURS[behind])
            canvas.shape(SHAPES[number % len(SHAPES)], COLOURS[colour], *place)
            save(canvas.finish(), folder / side / f"{number:02}.png")


def draw_references(folder: Path) -> None:
    """Those in first/ and second/ go with tests/data/images/wide. The rest come with Pillow's results."""
    rng = random.Random(1)
    for name, size in (("first", (64, 80)), ("second", (96, 64))):
        for number in range(2):
            save(draw_clutter(rng, size), folder / name / f"wide-{number}.png")
    for name, size in (("odd", (70, 109)), ("large", (200, 100))):
        save(draw_clutter(rng, size), folder / f"{name}.png")
    odd, large = (Image.open(folder / f"{name}.png").convert("RGB") for name in ("odd", "large"))
    odd.resize((64, 112), Image.Resampling.LANCZOS).save(folder / "odd-64x112.png", optimize=True)
    save(large.reduce(2), folder / "half.png")
    corner = large.crop((100, 0, 200, 100)).resize((32, 32), Image.Resampling.LANCZOS)
    corner.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "large-corner-mirrored.png", optimize=True)


if __name__ == "__main__":
    draw_blue_backgrounds(Path("tests/demo/edit"))
    draw_references(Path("tests/data/references"))
