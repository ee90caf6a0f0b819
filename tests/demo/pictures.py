"""Draws the pictures that the tiny model learns from and that tests use."""

import math
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]

SIDE_PX = 64
OVERSAMPLING = 4
COLOURS: dict[str, Colour] = {
    "red": (220, 45, 45),
    "green": (50, 170, 75),
    "blue": (45, 95, 220),
    "yellow": (250, 215, 45),
    "purple": (145, 65, 190),
    "orange": (245, 135, 30),
    "white": (242, 242, 242),
    "black": (22, 22, 22),
}
SHAPES = ("circle", "square", "triangle", "cross", "ring", "diamond")


class Canvas:
    """An antialiased picture, on which a coordinate is a fraction of the shorter side."""

    def __init__(self, background: Colour, size: tuple[int, int] = (SIDE_PX, SIDE_PX)) -> None:
        self.image = Image.new("RGB", (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING), background)
        self.pen = ImageDraw.Draw(self.image)
        self.unit = min(self.image.size)

    def box(self, x: float, y: float, half_width: float, half_height: float) -> list[float]:
        corners = (x - half_width, y - half_height, x + half_width, y + half_height)
        return [self.unit * value for value in corners]

    def shape(self, name: str, colour: Colour, x: float, y: float, radius: float) -> None:
        whole = self.box(x, y, radius, radius)
        if name == "circle":
            self.pen.ellipse(whole, fill=colour)
        elif name == "ring":
            self.pen.ellipse(whole, outline=colour, width=round(0.42 * radius * self.unit))
        elif name == "square":
            self.pen.rectangle(self.box(x, y, 0.85 * radius, 0.85 * radius), fill=colour)
        elif name == "cross":
            self.pen.rectangle(self.box(x, y, radius, radius / 3), fill=colour)
            self.pen.rectangle(self.box(x, y, radius / 3, radius), fill=colour)
        else:
            sides = {"triangle": 3, "diamond": 4}[name]
            reach = 1.15 * radius
            centre_y = y + (reach / 4 if sides == 3 else 0)
            angles = [math.tau * corner / sides for corner in range(sides)]
            corners = [(x + reach * math.sin(a), centre_y - reach * math.cos(a)) for a in angles]
            self.pen.polygon([(self.unit * u, self.unit * v) for u, v in corners], fill=colour)

    def finish(self) -> Image.Image:
        return self.image.reduce(OVERSAMPLING)


@dataclass(frozen=True)
class Scene:
    """One coloured shape on a plain background."""

    colour: str
    shape: str
    background: str

    @staticmethod
    def choose(rng: random.Random) -> "Scene":
        colour, background = rng.sample(list(COLOURS), 2)
        return Scene(colour, rng.choice(SHAPES), background)

    def caption(self) -> str:
        return f"a {self.colour} {self.shape} on a {self.background} background"

    def draw(self, rng: random.Random) -> Image.Image:
        canvas = Canvas(COLOURS[self.background])
        x, y = rng.uniform(0.44, 0.56), rng.uniform(0.44, 0.56)
        canvas.shape(self.shape, COLOURS[self.colour], x, y, rng.uniform(0.26, 0.38))
        return canvas.finish()


def draw_clutter(rng: random.Random, size: tuple[int, int] = (SIDE_PX, SIDE_PX)) -> Image.Image:
    """Shapes of any size and colour, from which a VAE learns to carry more than scenes."""

    def colour() -> Colour:
        if rng.random() < 0.7:
            return rng.choice(list(COLOURS.values()))
        return (rng.randrange(256), rng.randrange(256), rng.randrange(256))

    canvas = Canvas(colour(), size)
    width, height = (side / min(size) for side in size)
    for radius in sorted((rng.uniform(0.06, 0.42) for _ in range(rng.randint(2, 5))), reverse=True):
        x, y = rng.uniform(0.15, width - 0.15), rng.uniform(0.15, height - 0.15)
        canvas.shape(rng.choice(SHAPES), colour(), x, y, radius)
    return canvas.finish()
