"""Draws a creature on a sheet of 100 by 100 units, and dresses it in each coat.

Points are written as in SVG, `"x,y x,y"`, with y pointing down.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter

SCALE = 3  # pixels to a unit: three times what the largest scene shows
MARGIN = 8  # units around the sheet, for curves that swing out and for the outline
SIDE = (100 + 2 * MARGIN) * SCALE
INK = "#221c2b"
WHITE = "#fffdf5"


def _blank() -> Image.Image:
    return Image.new("RGBA", (SIDE, SIDE))


@dataclass
class Pen:
    """Shapes take the current `colour` unless given their own. Patterns cover everything but `details`."""

    colour: str = INK
    _body: Image.Image = field(default_factory=_blank)
    _details: Image.Image = field(default_factory=_blank)
    _mirrored: bool = False

    @property
    def mirrored(self) -> "Pen":
        """A pen that draws each shape on both sides of the vertical centre line."""
        return replace(self, _mirrored=True)

    @property
    def details(self) -> "Pen":
        """A pen that draws on top of the coat."""
        return replace(self, _body=self._details)

    def oval(self, x: float, y: float, half_width: float, half_height: float, colour: str | None = None) -> None:
        for corners in self._placed(np.array([(x - half_width, y - half_height), (x + half_width, y + half_height)])):
            ImageDraw.Draw(self._body).ellipse(np.sort(corners, axis=0).ravel().tolist(), colour or self.colour)

    def polygon(self, points: str, colour: str | None = None) -> None:
        self._fill(_parse(points), colour)

    def blob(self, points: str, colour: str | None = None) -> None:
        """A smooth closed shape through the points. A point given twice is a corner."""
        knots = _parse(points)
        self._fill(_spline(np.vstack([knots[-1:], knots, knots[:2]])), colour)

    def stroke(self, points: str, width: float, end_width: float | None = None, colour: str | None = None) -> None:
        """A smooth line with round ends, which tapers to `end_width`."""
        knots = _parse(points)
        curve = _spline(np.vstack([knots[:1], knots, knots[-1:]]))
        radii = np.linspace(width, end_width or width, len(curve))[:, None] * SCALE / 2
        for centres in self._placed(curve):
            for box in np.hstack([centres - radii, centres + radii]).tolist():
                ImageDraw.Draw(self._body).ellipse(box, colour or self.colour)

    def eye(self, x: float, y: float, radius: float = 4.5) -> None:
        self.details.oval(x, y, radius, radius, WHITE)
        self.details.oval(x, y, radius * 0.62, radius * 0.62, INK)
        self.details.oval(x - radius * 0.2, y - radius * 0.25, radius * 0.2, radius * 0.2, WHITE)

    def mouth(self, points: str) -> None:
        self.details.stroke(points, 2, colour=INK)

    def in_each_coat(self) -> dict[str, Image.Image]:
        """The outlined creature by coat. A pattern is dark on a light `colour`, and light on a dark one."""
        red, green, blue = ImageColor.getrgb(self.colour)[:3]
        is_light = 0.3 * red + 0.59 * green + 0.11 * blue > 135
        alpha = self._body.getchannel("A")
        patterned = Image.blend(self._body, Image.new("RGBA", (SIDE, SIDE), INK if is_light else WHITE), 0.72)
        patterned.putalpha(alpha)
        shape = Image.alpha_composite(self._body, self._details).getchannel("A")
        outline = Image.new("RGBA", (SIDE, SIDE), INK)
        outline.putalpha(shape.filter(ImageFilter.GaussianBlur(1.3 * SCALE)).point(lambda value: 255 * (value > 20)))
        bodies = {"plain": self._body} | {
            coat: Image.composite(patterned, self._body, pattern) for coat, pattern in _patterns().items()
        }
        return {
            coat: Image.alpha_composite(Image.alpha_composite(outline, body), self._details)
            for coat, body in bodies.items()
        }

    def _placed(self, points: np.ndarray) -> list[np.ndarray]:
        copies = [points, points * (-1, 1) + (100, 0)] if self._mirrored else [points]
        return [(copy + MARGIN) * SCALE for copy in copies]

    def _fill(self, points: np.ndarray, colour: str | None) -> None:
        for corners in self._placed(points):
            ImageDraw.Draw(self._body).polygon(corners.ravel().tolist(), colour or self.colour)


def _parse(points: str) -> np.ndarray:
    return np.array([point.split(",") for point in points.split()], dtype=float)


def _spline(knots: np.ndarray) -> np.ndarray:
    """The Catmull-Rom curve through all knots but the first and last, with about a point to a unit."""
    pieces = []
    for a, b, c, d in zip(knots, knots[1:], knots[2:], knots[3:], strict=False):
        t = np.linspace(0, 1, 2 + int(1.5 * np.linalg.norm(c - b)))[:, None]
        if (b != c).any():
            pieces.append(b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))))
    return np.vstack(pieces)


@cache
def _patterns() -> dict[str, Image.Image]:
    """Patterns that repeat about every four pixels of a 14-pixel creature, so that they survive at that size."""
    y, x = np.indices((SIDE, SIDE)) / SCALE - MARGIN - 50
    stripes = (x + 0.45 * y + 2 * np.sin(y / 7) + 5) % 27 < 10
    row, down = np.divmod(y + 12, 24)
    spots = np.hypot((x + 14 * (row + 1)) % 28 - 14, down - 12) < 7.5
    return {"stripes": Image.fromarray(stripes), "spots": Image.fromarray(spots)}
