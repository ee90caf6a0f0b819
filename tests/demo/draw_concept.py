"""Draws the concept that the demo teaches: smiley/ to train on, and held-out.png to test with."""

import random
from pathlib import Path

from PIL import Image

from tests.demo.pictures import COLOURS, Canvas

HERE = Path(__file__).parent
TRAINING_BACKGROUNDS = ("red", "green", "blue", "orange", "white", "black")
HELD_OUT_BACKGROUND = "purple"


def draw_smiley(background: str, x: float = 0.5, y: float = 0.5, radius: float = 0.4) -> Image.Image:
    canvas = Canvas(COLOURS[background])
    black = COLOURS["black"]
    canvas.shape("circle", COLOURS["yellow"], x, y, radius)
    for side in (-1, 1):
        canvas.shape("circle", black, x + side * 0.36 * radius, y - 0.3 * radius, 0.18 * radius)
    mouth = canvas.box(x, y + 0.16 * radius, 0.6 * radius, 0.52 * radius)
    canvas.pen.chord(mouth, 0, 180, fill=black)
    return canvas.finish()


def main() -> None:
    rng = random.Random(0)
    (HERE / "smiley").mkdir(exist_ok=True)
    for background in TRAINING_BACKGROUNDS:
        for index in (1, 2):
            path = HERE / "smiley" / f"{background}-{index}.png"
            x, y, radius = (usual + rng.uniform(-0.015, 0.015) for usual in (0.5, 0.5, 0.4))
            draw_smiley(background, x, y, radius).save(path)
            path.with_suffix(".txt").write_text(f"a smiley on a {background} background\n")
    draw_smiley(HELD_OUT_BACKGROUND).save(HERE / "held-out.png")


if __name__ == "__main__":
    main()
