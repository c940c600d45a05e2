"""Drawing the people of the demo set."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]

CLOTH: tuple[Colour, ...] = (
    (220, 40, 45),
    (250, 140, 25),
    (250, 220, 50),
    (45, 170, 65),
    (40, 205, 215),
    (35, 80, 220),
    (135, 55, 195),
    (250, 125, 185),
    (240, 240, 235),
    (30, 30, 38),
    (120, 72, 35),
)
SKIN: tuple[Colour, ...] = ((250, 214, 184), (226, 176, 132), (180, 124, 84), (116, 76, 52))
HAIR: tuple[Colour, ...] = ((28, 24, 24), (92, 56, 30), (214, 176, 90), (168, 72, 36))
PATTERNS = ("plain", "stripes", "band", "jacket", "sleeves", "badge")


@dataclass(frozen=True)
class Person:
    top: Colour
    bottom: Colour
    accent: Colour
    shoes: Colour
    skin: Colour
    hair: Colour
    pattern: str
    legwear: str
    head: str
    bag: bool
    build: float


def invent_people(count: int, rng: np.random.Generator) -> list[Person]:
    """People who differ in the colours of top and bottom for as long as those pairs last."""
    pairs = rng.permutation(len(CLOTH) ** 2)
    people = []
    for number in range(count):
        lap, place = divmod(number, len(pairs))
        top, bottom = divmod(int(pairs[place]), len(CLOTH))
        people.append(
            Person(
                top=CLOTH[top],
                bottom=CLOTH[bottom],
                accent=CLOTH[(top + rng.integers(1, len(CLOTH))) % len(CLOTH)],
                shoes=CLOTH[rng.integers(len(CLOTH))],
                skin=SKIN[rng.integers(len(SKIN))],
                hair=HAIR[rng.integers(len(HAIR))],
                pattern=PATTERNS[(place + 3 * lap) % len(PATTERNS)],
                legwear=str(rng.choice(["trousers", "shorts", "skirt"], p=[0.7, 0.15, 0.15])),
                head=str(rng.choice(["short", "long", "cap"])),
                bag=bool(rng.random() < 0.3),
                build=rng.uniform(0.9, 1.15),
            )
        )
    return people


@dataclass
class Pen:
    """Draws in the figure's own units: x from its spine, y from 0 to 64 down the picture."""

    canvas: ImageDraw.ImageDraw
    origin: tuple[float, float]
    scale: tuple[float, float]

    def points(self, *values: float) -> list[tuple[float, float]]:
        (left, top), (across, down) = self.origin, self.scale
        pairs = zip(values[::2], values[1::2], strict=True)
        return [(left + x * across, top + y * down) for x, y in pairs]

    def polygon(self, colour: Colour, *values: float) -> None:
        self.canvas.polygon(self.points(*values), colour)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon(colour, left, top, right, top, right, bottom, left, bottom)

    def oval(self, colour: Colour, x: float, y: float, across: float, down: float) -> None:
        (x0, y0), (x1, y1) = self.points(x - across, y - down, x + across, y + down)
        self.canvas.ellipse((min(x0, x1), y0, max(x0, x1), y1), colour)

    def limb(self, colour: Colour, width: float, *values: float) -> None:
        self.canvas.line(self.points(*values), colour, round(width * abs(self.scale[0])))
        for x, y in zip(values[::2], values[1::2], strict=True):
            self.oval(colour, x, y, width / 2 - 0.15, width / 2 - 0.15)


def draw_person(
    picture: Image.Image, person: Person, shift: tuple[float, float], zoom: float, phase: float
) -> None:
    """Draw a walker, `shift` 64ths of the height off centre. `phase` in [0, 1) is the pose."""
    unit = picture.height / 64
    facing = 1 if phase < 0.5 else -1
    origin = (picture.width / 2 + shift[0] * unit, (32 * (1 - zoom) + shift[1]) * unit)
    scale = (facing * unit * zoom * person.build, unit * zoom)
    pen = Pen(ImageDraw.Draw(picture), origin, scale)
    stride = math.sin(4 * math.pi * phase)
    _draw_legs(pen, person, stride)
    if person.head == "long":
        pen.oval(person.hair, -0.4, 10.5, 5, 6.5)
    _draw_top(pen, person, stride)
    _draw_head(pen, person)


def _shaded(colour: Colour) -> Colour:
    red, green, blue = (round(value * 0.84) for value in colour)
    return red, green, blue


def _draw_legs(pen: Pen, person: Person, stride: float) -> None:
    for side in (-1, 1):
        cloth = _shaded(person.bottom) if side < 0 else person.bottom
        knee = (side * (3.6 + 1.2 * stride) + 0.5, 47.5)
        ankle = (side * (3.8 + 2.4 * stride), 58 + 0.8 * side * stride)
        if person.legwear == "trousers":
            pen.limb(cloth, 5.8, *knee, *ankle)
        else:
            pen.limb(person.skin, 4, *knee, *ankle)
        pen.limb(cloth, 6.8, side * 3.4, 36, *knee)
        pen.oval(person.shoes, ankle[0] + 0.9, ankle[1] + 2.2, 3.4, 1.7)
    if person.legwear == "skirt":
        pen.polygon(person.bottom, -6.8, 34, 6.8, 34, 9.5, 51, -9.5, 51)


def _draw_top(pen: Pen, person: Person, stride: float) -> None:
    sleeve = _shaded(person.accent if person.pattern == "sleeves" else person.top)
    for side in (-1, 1):
        wrist = (side * (9.4 - 1.2 * stride), 33)
        pen.oval(person.skin, wrist[0], 35.5, 1.7, 2)
        pen.limb(sleeve, 4.2, side * 6.8, 17, side * (9 - 0.5 * stride), 25.5, *wrist)
    pen.polygon(person.top, -4, 14, 4, 14, 7.2, 15.5, 7, 35.5, -7, 35.5, -7.2, 15.5)
    if person.pattern == "stripes":
        for y in (18, 24, 30):
            pen.box(person.accent, -7, y, 7, y + 1.8)
    elif person.pattern == "band":
        pen.box(person.accent, -7, 20.5, 7, 26)
    elif person.pattern == "jacket":
        pen.box(person.accent, -1.6, 14, 2.4, 35.5)
    elif person.pattern == "badge":
        pen.oval(person.accent, 0.5, 23, 3.6, 3.6)
    if person.bag:
        pen.limb(_shaded(person.accent), 1.1, 5, 15.5, -7, 32)
        pen.box(person.accent, -11.5, 31, -5, 38.5)


def _draw_head(pen: Pen, person: Person) -> None:
    pen.oval(_shaded(person.skin), 0, 13.5, 2, 2)
    pen.oval(person.hair, -0.3, 7, 4.4, 4.6)
    pen.oval(person.skin, 0.6, 9, 3.5, 4)
    for x in (-0.3, 2.3):
        pen.oval((40, 32, 32), x, 8.6, 0.35, 0.4)
    if person.head == "cap":
        pen.oval(person.accent, -0.1, 4.6, 4.3, 2.4)
        pen.limb(person.accent, 1.3, 0, 6.2, 6, 6.2)
